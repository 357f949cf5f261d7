/* Each tenant's table of hot forks. Separate tables keep one tenant from displacing another's. */
#include "server/cluster/tenant_forks.h"

#include "base/hashmap.h"

struct tenant_forks {
    struct fork_table table;
    UT_hash_handle by_name;
    char name[];
};

static struct tenant_forks *add_tenant(struct tenant_forks **all, const char *name)
{
    size_t bytes = strlen(name);
    struct tenant_forks *added = calloc(1, sizeof *added + bytes + 1);
    if (!added)
        return NULL;
    memcpy(added->name, name, bytes + 1);
    HASH_ADD_KEYPTR(by_name, *all, added->name, bytes, added);
    if (HASH_WAS_ADDED(added->by_name))
        return added;
    free(added);
    return NULL;
}

struct hot_forks tenant_forks_exchange(struct tenant_forks **all, const char *tenant_name,
                                       const struct layout *layout, const struct cairn_chain *chain,
                                       const struct hot_forks *news)
{
    struct tenant_forks *own;
    HASH_FIND(by_name, *all, tenant_name, strlen(tenant_name), own);
    if (!own && (news->count == 0 || !(own = add_tenant(all, tenant_name))))
        return (struct hot_forks){0};
    fork_table_add(&own->table, layout, chain, news);
    return fork_table_find(&own->table, layout, chain);
}

void tenant_forks_free(struct tenant_forks *all)
{
    struct tenant_forks *own = all;
    HASH_CLEAR(by_name, all);
    for (struct tenant_forks *next; own; own = next) {
        next = own->by_name.next;
        fork_table_clear(&own->table);
        free(own);
    }
}
