/* The file of secrets and quotas. Its errors quote names of sections, but never a value. */
#include "server/config/auth_file.h"

#include "base/text.h"
#include "server/config/ini_file.h"
#include "server/config/option_types.h"
#include "storage/store.h"

#include <stdlib.h>
#include <strings.h>

#define SECTIONS_MAX 4096

struct auth_parser {
    struct auth_file *file;
    unsigned section_line;
    struct secret *secret; /* of the current section: one of the two */
    struct quota *quota;
    unsigned seen; /* a bit for each of its fields */
};

const char *role_name(enum role role)
{
    static const char *const NAMES[] = {"none", "read", "write", "admin", "operator"};
    return NAMES[role];
}

static enum cairn_status copy_name(char *into, const char *name, struct error *error)
{
    size_t length = strlen(name);
    while (length > 0 && strchr(" \t", name[length - 1]))
        length--;
    if (auth_name_check((struct slice){(const uint8_t *)name, length}, error) != CAIRN_OK)
        return CAIRN_INVALID;
    memcpy(into, name, length);
    into[length] = '\0';
    return CAIRN_OK;
}

static enum cairn_status copy_tenant(char *into, const char *name, struct error *error)
{
    enum cairn_status status = copy_name(into, name, error);
    if (status == CAIRN_OK && strcmp(into, DEFAULT_TENANT) == 0)
        *into = '\0';
    return status;
}

static enum cairn_status start_secret(struct auth_parser *parser, const char *name,
                                      struct error *error)
{
    struct auth_file *file = parser->file;
    struct secret secret = {0};
    if (copy_name(secret.name, name, error) != CAIRN_OK)
        return CAIRN_INVALID;
    VECTOR_FOREACH (other, &file->secrets) {
        if (strcmp(other->name, secret.name) == 0)
            return FAIL(error, CAIRN_INVALID, "a second [secret %s]", secret.name);
    }
    if (!VECTOR_PUSH(&file->secrets, secret))
        return FAIL_NO_MEMORY(error);
    parser->secret = &file->secrets.items[file->secrets.count - 1];
    return CAIRN_OK;
}

static enum cairn_status start_tenant(struct auth_parser *parser, const char *name,
                                      struct error *error)
{
    struct auth_file *file = parser->file;
    struct quota quota = {.bytes = UINT64_MAX};
    if (copy_tenant(quota.tenant, name, error) != CAIRN_OK)
        return CAIRN_INVALID;
    VECTOR_FOREACH (other, &file->quotas) {
        if (strcmp(other->tenant, quota.tenant) == 0)
            return FAIL(error, CAIRN_INVALID, "a second [tenant %s]", name);
    }
    if (!VECTOR_PUSH(&file->quotas, quota))
        return FAIL_NO_MEMORY(error);
    parser->quota = &file->quotas.items[file->quotas.count - 1];
    return CAIRN_OK;
}

static enum cairn_status start_section(struct auth_parser *parser, const struct ini_entry *entry,
                                       struct error *error)
{
    const struct auth_file *file = parser->file;
    *parser = (struct auth_parser){.file = parser->file, .section_line = entry->section_line};
    if (file->secrets.count + file->quotas.count == SECTIONS_MAX)
        return FAIL(error, CAIRN_LIMIT, "there are at most %d sections", SECTIONS_MAX);
    const char *kind = entry->section + strspn(entry->section, " \t");
    size_t length = strcspn(kind, " \t");
    const char *name = kind + length + strspn(kind + length, " \t");
    if (length == 6 && strncasecmp(kind, "secret", length) == 0)
        return start_secret(parser, name, error);
    if (length == 6 && strncasecmp(kind, "tenant", length) == 0)
        return start_tenant(parser, name, error);
    return FAIL(error, CAIRN_INVALID, "expected [secret NAME] or [tenant NAME] above this line");
}

static enum cairn_status set_secret(struct auth_parser *parser, const char *value,
                                    struct error *error)
{
    struct credential credential;
    enum cairn_status status = credential_from_secret(
        &credential, (struct slice){(const uint8_t *)value, strlen(value)}, error);
    const struct secret *twin =
        status == CAIRN_OK ? auth_file_secret(parser->file, credential.id) : NULL;
    if (twin)
        return FAIL(error, CAIRN_INVALID, "[secret %s] has the same secret", twin->name);
    if (status == CAIRN_OK)
        parser->secret->credential = credential;
    return status;
}

static enum cairn_status set_role(struct auth_parser *parser, const char *value,
                                  struct error *error)
{
    for (enum role role = ROLE_READ; role <= ROLE_OPERATOR; role++) {
        if (strcasecmp(value, role_name(role)) == 0)
            parser->secret->role = role;
    }
    return parser->secret->role != ROLE_NONE
               ? CAIRN_OK
               : FAIL(error, CAIRN_INVALID, "the role is read, write, admin or operator");
}

static enum cairn_status set_tenant(struct auth_parser *parser, const char *value,
                                    struct error *error)
{
    return copy_tenant(parser->secret->tenant, value, error);
}

static enum cairn_status set_mapping(struct auth_parser *parser, const char *value,
                                     struct error *error)
{
    return flag_parse(value, &parser->secret->wants_mapping)
               ? CAIRN_OK
               : FAIL(error, CAIRN_INVALID, "mapping is yes or no");
}

static enum cairn_status set_quota(struct auth_parser *parser, const char *value,
                                   struct error *error)
{
    return size_parse(value, &parser->quota->bytes)
               ? CAIRN_OK
               : FAIL(error, CAIRN_INVALID, "the quota is a size such as 100GiB");
}

static enum cairn_status set_max_age(struct auth_parser *parser, const char *value,
                                     struct error *error)
{
    return max_age_parse(value, &parser->quota->max_age_s)
               ? CAIRN_OK
               : FAIL(error, CAIRN_INVALID,
                      "max-age is a time " DURATION_EXAMPLES ", or unlimited");
}

static enum cairn_status set_pin_bytes(struct auth_parser *parser, const char *value,
                                       struct error *error)
{
    uint64_t *bytes = &parser->quota->pins.bytes;
    *bytes = UINT64_MAX;
    parser->quota->has_pin_bytes = true;
    return strcasecmp(value, "unlimited") == 0 || (size_parse(value, bytes) && *bytes > 0)
               ? CAIRN_OK
               : FAIL(error, CAIRN_INVALID, "pin-bytes is a size above 0, or unlimited");
}

static enum cairn_status set_pin_count(struct auth_parser *parser, const char *value,
                                       struct error *error)
{
    parser->quota->has_pin_count = true;
    return number_parse(value, TENANT_NAMED_PINS_MAX, &parser->quota->pins.count)
               ? CAIRN_OK
               : FAIL(error, CAIRN_INVALID, "pin-count is a number from 0 to %d",
                      TENANT_NAMED_PINS_MAX);
}

static enum cairn_status set_pin_duration(struct auth_parser *parser, const char *value,
                                          struct error *error)
{
    parser->quota->has_pin_duration = true;
    return max_age_parse(value, &parser->quota->pins.duration_s)
               ? CAIRN_OK
               : FAIL(error, CAIRN_INVALID,
                      "pin-duration is a time " DURATION_EXAMPLES ", or unlimited");
}

static const struct {
    const char *name;
    bool is_of_secret;
    enum cairn_status (*set)(struct auth_parser *parser, const char *value, struct error *error);
} FIELDS[] = {
    {"secret", true, set_secret},
    {"role", true, set_role},
    {"tenant", true, set_tenant},
    {"mapping", true, set_mapping},
    {"quota", false, set_quota},
    {"max-age", false, set_max_age},
    {"pin-bytes", false, set_pin_bytes},
    {"pin-count", false, set_pin_count},
    {"pin-duration", false, set_pin_duration},
};

static enum cairn_status set_field(struct auth_parser *parser, size_t field, const char *value,
                                   struct error *error)
{
    size_t quote_bytes = text_quote_bytes(value, strlen(value));
    char *bare = strndup(value + quote_bytes, strlen(value) - 2 * quote_bytes);
    if (!bare)
        return FAIL_NO_MEMORY(error);
    enum cairn_status status = FIELDS[field].set(parser, bare, error);
    explicit_bzero(bare, strlen(bare));
    free(bare);
    return status;
}

static enum cairn_status on_entry(void *context, const struct ini_entry *entry, struct error *error)
{
    struct auth_parser *parser = context;
    if (entry->section_line != parser->section_line || entry->section_line == 0) {
        enum cairn_status status = start_section(parser, entry, error);
        if (status != CAIRN_OK)
            return status;
    }
    struct text_nearest nearest = {.given = entry->name};
    for (size_t i = 0; i < COUNT_OF(FIELDS); i++) {
        if (FIELDS[i].is_of_secret != (parser->secret != NULL))
            continue;
        text_nearest_consider(&nearest, FIELDS[i].name);
        if (nearest.name != FIELDS[i].name || nearest.edits > 0)
            continue;
        if (parser->seen >> i & 1)
            return FAIL(error, CAIRN_INVALID, "a second %s in this section", FIELDS[i].name);
        parser->seen |= 1U << i;
        return set_field(parser, i, entry->value, error);
    }
    /* A bare secret that ends in "=" looks like a field's name. */
    bool is_quotable = strlen(entry->name) < SECRET_BYTES_MIN - 2;
    return FAIL(error, CAIRN_INVALID,
                "unknown field \"%s\"; the nearest is \"%s\" (this section has %s)",
                is_quotable ? entry->name : "...", nearest.name,
                parser->secret ? "secret, role, tenant and mapping"
                               : "quota, max-age, pin-bytes, pin-count and pin-duration");
}

bool auth_file_has_tenant(const struct auth_file *file, const char *tenant)
{
    bool has = false;
    VECTOR_FOREACH (secret, &file->secrets)
        has |= strcmp(secret->tenant, tenant) == 0;
    return has;
}

static enum cairn_status check_whole(const struct auth_file *file, struct error *error)
{
    if (file->secrets.count == 0)
        return FAIL(error, CAIRN_INVALID, "there is no [secret NAME], so nobody could connect");
    VECTOR_FOREACH (secret, &file->secrets) {
        if (secret->credential.id == 0 || secret->role == ROLE_NONE)
            return FAIL(error, CAIRN_INVALID, "[secret %s] has no %s", secret->name,
                        secret->role == ROLE_NONE ? "role" : "secret");
    }
    /* A misspelt name would leave the real tenant without its quota. */
    VECTOR_FOREACH (quota, &file->quotas) {
        if (!auth_file_has_tenant(file, quota->tenant))
            return FAIL(error, CAIRN_INVALID, "no secret belongs to [tenant %s]",
                        *quota->tenant ? quota->tenant : DEFAULT_TENANT);
    }
    return CAIRN_OK;
}

enum cairn_status auth_file_read(struct auth_file *file, const char *path, struct error *error)
{
    *file = (struct auth_file){0};
    enum cairn_status status =
        ini_file_read(path, on_entry, &(struct auth_parser){.file = file}, error);
    if (status == CAIRN_OK && (status = check_whole(file, error)) != CAIRN_OK)
        error_prefix(error, "%s", path);
    if (status != CAIRN_OK)
        auth_file_free(file);
    return status;
}

void auth_file_free(struct auth_file *file)
{
    VECTOR_FREE(&file->secrets);
    VECTOR_FREE(&file->quotas);
}

const struct secret *auth_file_secret(const struct auth_file *file, uint64_t id)
{
    VECTOR_FOREACH (secret, &file->secrets) {
        if (secret->credential.id == id)
            return secret;
    }
    return NULL;
}

static struct quota section_of(const struct auth_file *file, const char *tenant)
{
    VECTOR_FOREACH (quota, &file->quotas) {
        if (strcmp(quota->tenant, tenant) == 0)
            return *quota;
    }
    return (struct quota){.bytes = UINT64_MAX};
}

uint64_t auth_file_quota(const struct auth_file *file, const char *tenant)
{
    return section_of(file, tenant).bytes;
}

uint32_t auth_file_max_age_s(const struct auth_file *file, const char *tenant)
{
    return section_of(file, tenant).max_age_s;
}

struct pin_quota auth_file_pin_quota(const struct auth_file *file, const char *tenant,
                                     struct pin_quota defaults)
{
    struct quota own = section_of(file, tenant);
    return (struct pin_quota){.bytes = own.has_pin_bytes ? own.pins.bytes : defaults.bytes,
                              .count = own.has_pin_count ? own.pins.count : defaults.count,
                              .duration_s =
                                  own.has_pin_duration ? own.pins.duration_s : defaults.duration_s};
}
