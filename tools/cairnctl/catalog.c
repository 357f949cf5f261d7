/* The server's layouts, or a stopped store's. */
#include "tools/cairnctl/catalog.h"

#include "base/text.h"
#include "tools/common/files.h"
#include "tools/common/layout_entries.h"

bool catalog_has_all_tenants;

static enum cairn_status add_layouts_of(struct invocation *run, json_t *tenant, json_t *entries)
{
    json_auto_t *own = NULL;
    enum cairn_status status = store_reader_switch_tenant(run, field_text(tenant, "name"));
    if (status == CAIRN_OK)
        status = store_reader_report(run, REPORT_LAYOUTS, &own);
    for (size_t i = 0; status == CAIRN_OK && i < json_array_size(own); i++) {
        json_t *entry = json_array_get(own, i);
        if (json_object_set(entry, "tenant", json_object_get(tenant, "name")) != 0 ||
            json_array_append(entries, entry) != 0)
            status = FAIL_NO_MEMORY(&run->error);
    }
    run->tenant = NULL;
    return status;
}

static enum cairn_status fetch_all_tenants(struct invocation *run, json_t **entries)
{
    if (run->tenant)
        return MISUSE(run, "give --tenant or --all-tenants, not both");
    json_auto_t *server = NULL, *tenants = NULL;
    *entries = json_array();
    enum cairn_status status = store_reader_report(run, REPORT_STATUS, &server);
    /* The roles below admin do not even see which tenants the listing would lack. */
    const char *role = field_text(server, "role");
    if (strcmp(role, "read") == 0 || strcmp(role, "write") == 0)
        return FAIL(&run->error, CAIRN_DENIED,
                    "--all-tenants needs the role operator, and the secret has the role %s", role);
    if (status == CAIRN_OK)
        status = store_reader_report(run, REPORT_TENANTS, &tenants);
    for (size_t i = 0; status == CAIRN_OK && i < json_array_size(tenants); i++) {
        if (field_count(json_array_get(tenants, i), "layouts") > 0)
            status = add_layouts_of(run, json_array_get(tenants, i), *entries);
    }
    return status;
}

enum cairn_status catalog_select(struct invocation *run, const char *selector, json_t **entries)
{
    enum cairn_status status = catalog_has_all_tenants
                                   ? fetch_all_tenants(run, entries)
                                   : store_reader_report(run, REPORT_LAYOUTS, entries);
    return status == CAIRN_OK && selector ? layout_entries_select(*entries, selector, &run->error)
                                          : status;
}

static enum cairn_status take_only(struct invocation *run, enum cairn_status status,
                                   json_t *entries, json_t **entry)
{
    *entry = NULL;
    return status == CAIRN_OK ? layout_entries_take_only(entries, entry, &run->error) : status;
}

enum cairn_status catalog_choose(struct invocation *run, const char *selector, json_t **entry)
{
    json_auto_t *entries = NULL;
    enum cairn_status status = catalog_select(run, selector, &entries);
    return take_only(run, status, entries, entry);
}

enum cairn_status catalog_choose_any(struct invocation *run, const char *selector,
                                     struct layout **layout)
{
    if (selector && file_layout_exists(selector))
        return file_read_layout(selector, layout, &run->error);
    json_auto_t *entry = NULL;
    enum cairn_status status = catalog_choose(run, selector, &entry);
    if (status == CAIRN_OK)
        status = layout_entry_parse(entry, layout, &run->error);
    return status;
}

enum cairn_status catalog_choose_by_key(struct invocation *run, const struct key *key,
                                        json_t **entry)
{
    char fingerprint[2 * CAIRN_FINGERPRINT_BYTES + 1];
    hex_format(fingerprint, key->fingerprint.bytes, CAIRN_FINGERPRINT_BYTES);
    json_auto_t *entries = NULL;
    enum cairn_status status = store_reader_report(run, REPORT_LAYOUTS, &entries);
    if (status == CAIRN_OK)
        status = layout_entries_select_exact(entries, key->name, fingerprint, &run->error);
    return take_only(run, status, entries, entry);
}

const json_t *catalog_find(const json_t *entries, const char *fingerprint)
{
    for (size_t i = 0; i < json_array_size(entries); i++) {
        if (strcmp(field_text(json_array_get(entries, i), "fingerprint"), fingerprint) == 0)
            return json_array_get(entries, i);
    }
    return NULL;
}

enum cairn_status catalog_each(struct listing *listing, const char *selector,
                               catalog_visit_fn *visit)
{
    json_auto_t *entries = NULL;
    enum cairn_status status = catalog_select(listing->run, selector, &entries);
    for (size_t i = 0; status == CAIRN_OK && i < json_array_size(entries); i++)
        status = visit(listing, json_array_get(entries, i));
    if (status == CAIRN_OK)
        listing_end(listing);
    return status;
}

enum cairn_status catalog_open_key(struct invocation *run, const struct key *key,
                                   struct cairn_cache **cache)
{
    json_auto_t *entry = NULL;
    enum cairn_status status = catalog_choose_by_key(run, key, &entry);
    struct layout_reader reader = {0};
    if (status == CAIRN_OK)
        status = layout_reader_open(run, entry, &reader);
    *cache = reader.cache;
    layout_free(reader.layout);
    return status;
}
