/* Hot forks, and a table of them that is small enough to scan. */
#include "cluster/placement/hot_forks.h"

#include "cluster/placement/candidates.h"

static bool insert(struct hot_forks *forks, uint32_t token)
{
    uint32_t at = 0;
    while (at < forks->count && forks->tokens[at] > token)
        at++;
    if (at == CHAIN_FORKS_MAX || (at < forks->count && forks->tokens[at] == token))
        return false;
    forks->count = MIN(forks->count + 1, CHAIN_FORKS_MAX);
    for (uint32_t i = forks->count - 1; i > at; i--)
        forks->tokens[i] = forks->tokens[i - 1];
    forks->tokens[at] = token;
    return true;
}

bool hot_forks_merge(struct hot_forks *forks, const struct hot_forks *more)
{
    bool has_changed = false;
    for (uint32_t i = 0; i < more->count; i++)
        has_changed |= insert(forks, more->tokens[i]);
    return has_changed;
}

bool hot_forks_parse(struct hot_forks *forks, struct slice bytes, const struct layout *layout,
                     const struct cairn_chain *chain)
{
    *forks = (struct hot_forks){0};
    if (bytes.bytes > sizeof forks->tokens)
        return false;
    for (struct reader in = reader_of(bytes); in.left > 0;) {
        uint32_t token = read_u32(&in);
        if (in.failed || token == 0 || layout->step_tokens == 0 ||
            token % layout->step_tokens != 0 || token > chain_tokens(chain, layout->unit_tokens))
            return false;
        insert(forks, token);
    }
    return true;
}

struct hot_forks hot_forks_detect(const struct known_prefix *known_prefix)
{
    return (struct hot_forks){.count = known_prefix->branches >= HOT_FORK_BRANCHES,
                              .tokens = {known_prefix->tokens}};
}

void fork_table_clear(struct fork_table *table)
{
    VECTOR_FREE(&table->entries);
}

static uint64_t id_of(const struct layout *layout)
{
    uint64_t id;
    memcpy(&id, &layout->fingerprint, sizeof id);
    return id;
}

static void add_entry(struct fork_table *table, struct fork_entry added)
{
    struct fork_entry *oldest = table->entries.items;
    VECTOR_FOREACH (entry, &table->entries) {
        if (entry->key == added.key && entry->layout == added.layout &&
            entry->token == added.token) {
            *entry = added;
            return;
        }
        oldest = entry->last_use < oldest->last_use ? entry : oldest;
    }
    if (table->entries.count < FORK_TABLE_ENTRIES_MAX && VECTOR_PUSH(&table->entries, added))
        return;
    if (oldest)
        *oldest = added;
}

void fork_table_add(struct fork_table *table, const struct layout *layout,
                    const struct cairn_chain *chain, const struct hot_forks *forks)
{
    for (const uint32_t *token = forks->tokens; token < forks->tokens + forks->count; token++)
        add_entry(table,
                  (struct fork_entry){.layout = id_of(layout),
                                      .key = placement_key_at(chain, layout->unit_tokens, *token),
                                      .last_use = ++table->use_count,
                                      .token = *token});
}

struct hot_forks fork_table_find(struct fork_table *table, const struct layout *layout,
                                 const struct cairn_chain *chain)
{
    struct hot_forks forks = {0};
    uint32_t tokens = chain_tokens(chain, layout->unit_tokens);
    VECTOR_FOREACH (entry, &table->entries) {
        if (entry->layout == id_of(layout) && entry->token <= tokens &&
            entry->key == placement_key_at(chain, layout->unit_tokens, entry->token)) {
            entry->last_use = ++table->use_count;
            insert(&forks, entry->token);
        }
    }
    return forks;
}
