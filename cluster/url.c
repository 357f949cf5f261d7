/* The addresses of clusters. */
#include "cluster/url.h"

#include <stdio.h>
#include <stdlib.h>

#define ETCD_PORT 2379
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

static const struct prefix {
    const char *text;
    enum cluster_kind kind;
    const char *scheme; /* of the addresses after it */
} PREFIXES[] = {
    {"etcd://", CLUSTER_ETCD, "tcp://"},   {"etcds://", CLUSTER_ETCD, "tls://"},
    {"dns://", CLUSTER_DNS, "tcp://"},     {"dns+tcp://", CLUSTER_DNS, "tcp://"},
    {"dns+tls://", CLUSTER_DNS, "tls://"}, {"dns+rdma://", CLUSTER_DNS, "rdma://"},
    {"tcp://", CLUSTER_LIST, "tcp://"},    {"tls://", CLUSTER_LIST, "tls://"},
    {"rdma://", CLUSTER_LIST, "rdma://"},  {"unix:", CLUSTER_LIST, "unix:"},
};

static const struct prefix *prefix_of(const char *text)
{
    for (size_t i = 0; i < COUNT_OF(PREFIXES); i++) {
        if (strncmp(text, PREFIXES[i].text, strlen(PREFIXES[i].text)) == 0)
            return &PREFIXES[i];
    }
    return NULL;
}

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " ");
}

/* A socket's path may have commas, so only one before a scheme ends it. */
static size_t item_bytes(const char *text, const struct prefix *prefix)
{
    size_t bytes = strcspn(text, prefix->kind == CLUSTER_ETCD ? ",/" : ",");
    while (strcmp(prefix->scheme, "unix:") == 0 && text[bytes] &&
           !prefix_of(skip_spaces(text + bytes + 1)))
        bytes += 1 + strcspn(text + bytes + 1, ",");
    return bytes;
}

bool is_cluster_url(const char *text)
{
    const struct prefix *prefix = prefix_of(text);
    return prefix && (prefix->kind != CLUSTER_LIST || text[item_bytes(text, prefix)] == ',');
}

static enum cairn_status add_address(struct cluster_url *url, const char *scheme, const char *item,
                                     size_t bytes, struct error *error)
{
    size_t limit = url->kind == CLUSTER_LIST   ? MEMBERS_MAX
                   : url->kind == CLUSTER_ETCD ? ETCD_HOSTS_MAX
                                               : 1;
    if (url->count == limit)
        return FAIL(error, CAIRN_LIMIT, "it has more hosts than the limit of %zu", limit);
    struct address *grown = reallocarray(url->addresses, url->count + 1, sizeof *grown);
    if (!grown)
        return FAIL_NO_MEMORY(error);
    url->addresses = grown;
    struct address *address = &grown[url->count++];
    char text[2 * sizeof address->text];
    while (bytes > 0 && item[bytes - 1] == ' ')
        bytes--;
    snprintf(text, sizeof text, "%s%.*s", scheme, (int)MIN(bytes, sizeof address->text), item);
    enum cairn_status status = address_parse(address, text, error);
    if (status != CAIRN_OK || url->kind != CLUSTER_ETCD)
        return status;
    if (strspn(address->name, NAME_CHARACTERS ":") != strlen(address->name))
        return FAIL(error, CAIRN_INVALID, "\"%s\" is no host name", address->name);
    if (item[bytes - 1] == ']' || !memchr(item, ':', bytes))
        address_set_port(address, ETCD_PORT);
    return CAIRN_OK;
}

static enum cairn_status take_name(struct cluster_url *url, const char *rest, struct error *error)
{
    const char *name = rest + (*rest == '/');
    size_t bytes = strspn(name, NAME_CHARACTERS);
    if (bytes == 0 || bytes > CLUSTER_NAME_BYTES_MAX || name[bytes + (name[bytes] == '/')])
        return FAIL(error, CAIRN_INVALID,
                    "it must end in /NAME, of up to %d letters, digits, '-', '_' and '.'",
                    CLUSTER_NAME_BYTES_MAX);
    memcpy(url->name, name, bytes);
    return CAIRN_OK;
}

static enum cairn_status parse(struct cluster_url *url, const char *text, struct error *error)
{
    const struct prefix *prefix = prefix_of(text);
    if (!prefix)
        return FAIL(error, CAIRN_INVALID, "expected etcd://HOST:PORT/NAME");
    url->kind = prefix->kind;
    for (;; text = skip_spaces(text + 1)) {
        const struct prefix *own = prefix_of(text);
        if (own && own->kind != url->kind)
            return FAIL(error, CAIRN_INVALID, "%s cannot follow %s", own->text, prefix->text);
        prefix = own ? own : prefix;
        text += own ? strlen(own->text) : 0;
        size_t bytes = item_bytes(text, prefix);
        enum cairn_status status = add_address(url, prefix->scheme, text, bytes, error);
        if (status != CAIRN_OK)
            return status;
        if (*(text += bytes) != ',')
            return url->kind == CLUSTER_ETCD ? take_name(url, text, error) : CAIRN_OK;
    }
}

enum cairn_status cluster_url_parse(struct cluster_url *url, const char *text, struct error *error)
{
    *url = (struct cluster_url){0};
    /* Not quoted, since it may well be a password. */
    if (strncmp(text, "etcd", 4) == 0 && strchr(text, '@'))
        return FAIL(error, CAIRN_INVALID,
                    "etcd's user and password do not go in the address, where others can see them; "
                    "set CAIRN_ETCD_USER and CAIRN_ETCD_PASSWORD_FILE");
    enum cairn_status status = parse(url, text, error);
    if (status != CAIRN_OK) {
        error_prefix(error, "cluster \"%.200s\"", text);
        free(url->addresses);
        *url = (struct cluster_url){0};
    }
    return status;
}

enum cairn_status any_address_check(const char *text, struct error *error)
{
    if (!is_cluster_url(text))
        return address_parse(&(struct address){0}, text, error);
    struct cluster_url url;
    enum cairn_status status = cluster_url_parse(&url, text, error);
    free(url.addresses);
    return status;
}
