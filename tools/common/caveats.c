/* What a result does not cover. */
#include "tools/common/caveats.h"

#include <errno.h>
#include <stdio.h>

struct caveat_kind {
    const char *field;
    const char *key; /* the field that tells its items apart */
    void (*print)(const json_t *item);
};

/* libcairn has made these texts printable. */
static void print_missing(const json_t *member)
{
    fprintf(stderr, "%s: the member %s is left out: %s\n", program_invocation_short_name,
            field_text(member, "id"), field_text(member, "error"));
}

static void print_proxied(const json_t *server)
{
    fprintf(stderr,
            "%s: %s is a proxy or a translated address; of the servers behind it, this covers only "
            "the one with the boot id %s\n",
            program_invocation_short_name, field_text(server, "address"),
            field_text(server, "boot_id"));
}

static const struct caveat_kind MISSING = {"missing_members", "id", print_missing};
static const struct caveat_kind PROXIED = {"proxied_servers", "boot_id", print_proxied};

static void add_to_result(struct caveats *caveats, const struct caveat_kind *kind, json_t *item)
{
    if (!json_object_get(caveats->fields, kind->field))
        json_object_set_new(caveats->fields, kind->field, json_array());
    json_t *items = json_object_get(caveats->fields, kind->field);
    for (size_t i = 0; i < json_array_size(items); i++) {
        if (json_equal(json_object_get(json_array_get(items, i), kind->key),
                       json_object_get(item, kind->key)))
            return;
    }
    json_array_append(items, item);
}

static void note(struct caveats *caveats, const struct caveat_kind *kind, const json_t *items,
                 bool as_json)
{
    caveats->fields = caveats->fields ? caveats->fields : json_object();
    caveats->told = caveats->told ? caveats->told : json_object();
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *item = json_array_get(items, i);
        add_to_result(caveats, kind, item);
        if (json_object_get(caveats->told, field_text(item, kind->key)))
            continue;
        json_object_set_new(caveats->told, field_text(item, kind->key), json_true());
        if (!as_json) {
            kind->print(item);
            continue;
        }
        json_auto_t *line = json_pack("{s[O]}", kind->field, item);
        json_dumpf(line, stderr, JSON_ENSURE_ASCII);
        fputc('\n', stderr);
    }
}

void caveats_note_missing(struct caveats *caveats, bool as_json)
{
    json_auto_t *members = json_loads(caveats->missing_text, 0, NULL);
    cairn_free(caveats->missing_text);
    caveats->missing_text = NULL;
    note(caveats, &MISSING, members, as_json);
}

void caveats_note_proxies(struct caveats *caveats, struct cairn_client *client, bool as_json)
{
    char *text;
    if (cairn_client_status(client, &text) != CAIRN_OK)
        return;
    json_auto_t *status = json_loads(text, 0, NULL);
    cairn_free(text);
    note(caveats, &PROXIED, json_object_get(status, PROXIED.field), as_json);
}

void caveats_forget_missing(struct caveats *caveats)
{
    json_object_del(caveats->fields, MISSING.field);
}

json_t *with_caveats(json_t *result, const struct caveats *caveats)
{
    if (!json_is_object(result) || !caveats->fields ||
        json_object_update(result, caveats->fields) == 0)
        return result;
    json_decref(result);
    return NULL;
}

void caveats_free(struct caveats *caveats)
{
    json_decref(caveats->fields);
    json_decref(caveats->told);
}
