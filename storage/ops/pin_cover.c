/* The objects of a named pin. index/pin_table.h draws how they are counted. */
#include "storage/ops/pin_cover.h"

#include "keys/hit.h"
#include "storage/index/objects.h"
#include "storage/ops/pin_limits.h"

static struct keyspace *keyspace_of(const struct named_pin *pin)
{
    return node_keyspace(pin->ends[0].node);
}

static enum cairn_status fail_for_lack(struct error *error, const struct layout *layout,
                                       const struct named_pin *pin, uint32_t group, uint64_t token)
{
    return FAIL(error, CAIRN_MISS,
                "the model cannot resume at token %u, since the %s group %u is not stored at token "
                "%u",
                pin->tokens, group_kind_name(layout->groups[group].kind), group, (uint32_t)token);
}

/* ---- Finding a pin's ends ---- */

/* The nodes that a request names. */
struct end_search {
    const struct index *index;
    const struct keyspace *keyspace;
    VECTOR(struct node *) nodes;
    struct node *deepest;
    struct node *spine;
    uint32_t spine_token;
};

/* The ancestors of the deepest come too, so that one boundary is enough where there is no tail. */
static uint32_t gather_nodes(struct end_search *search, const struct pin_request *request)
{
    const struct layout *layout = search->keyspace->layout;
    const struct cairn_chain *hashes = &request->boundaries;
    for (uint32_t i = 0; i < hashes->count; i++) {
        struct node *node = tree_find(&search->keyspace->tree, chain_hash_at(hashes, 1, i + 1));
        if (!node || node->end_token == 0)
            continue;
        VECTOR_PUSH(&search->nodes, node);
        if (!search->deepest || node->end_token > search->deepest->end_token)
            search->deepest = node;
    }
    if (!search->deepest)
        return 0;
    uint32_t end = search->deepest->end_token;
    uint32_t tokens = request->tokens;
    if (tokens == 0) {
        for (uint32_t i = 0; i < layout->group_count; i++)
            tokens = MAX(tokens, layout->groups[i].need.lookahead_tokens);
        tokens = (end - MIN(end, tokens)) / layout->align_tokens * layout->align_tokens;
    }
    if (tokens == 0 || end > pin_last_token(layout, tokens) + layout->align_tokens)
        return 0;
    for (struct node *node = search->deepest;
         (node = node_parent(node)) && node->end_token >= tokens;)
        VECTOR_PUSH(&search->nodes, node);
    return tokens;
}

/* The node at which the group's last object ends. Of a prefix it takes the earliest that will do,
 * which the most prompts share. NULL if there is none. */
static struct node *find_last(const struct end_search *search, uint32_t index, uint64_t token)
{
    const struct group *group = &search->keyspace->layout->groups[index];
    uint64_t latest =
        group->need.form == NEED_PREFIX ? round_up(token, group->block_tokens) : token;
    struct node *last = NULL;
    VECTOR_FOREACH (node, &search->nodes) {
        uint32_t end = (*node)->end_token;
        if (end >= token && end <= latest && (!last || end < last->end_token) &&
            node_has_whole_group(search->index, *node, index))
            last = *node;
    }
    return last;
}

/* False if the pin has no room for it. */
static bool add_end(struct named_pin *pin, struct end_search *search, struct node *node)
{
    uint32_t step = search->keyspace->layout->step_tokens;
    uint32_t spine_token = node->end_token / step * step;
    bool is_tail = spine_token != node->end_token;
    if (spine_token > search->spine_token) {
        search->spine = is_tail ? node_parent(node) : node;
        search->spine_token = spine_token;
    }
    for (uint32_t i = 0; i < pin->end_count; i++)
        is_tail &= pin->ends[i].node != node;
    if (is_tail && pin->end_count == CAIRN_PIN_BOUNDARIES_MAX - 1)
        return false;
    if (is_tail)
        pin->ends[pin->end_count++].node = node;
    return true;
}

static enum cairn_status find_ends(struct named_pin *pin, struct end_search *search,
                                   struct error *error)
{
    const struct layout *layout = search->keyspace->layout;
    for (uint32_t i = 0; i < layout->group_count; i++) {
        const struct group *group = &layout->groups[i];
        if (group->need.form == NEED_NOTHING || !(search->keyspace->groups.all & group_bit(i)))
            continue;
        uint64_t token = (uint64_t)pin->tokens + group->need.lookahead_tokens;
        /* A chunk that starts at the hit's end has no blocks yet. */
        if (group->need.form == NEED_SPAN && token % group->block_tokens == 0 &&
            hit_span_start(group, pin->tokens) == token)
            continue;
        struct node *last = find_last(search, i, token);
        if (!last || (group->need.form == NEED_SPAN && token % group->block_tokens != 0))
            return fail_for_lack(error, layout, pin, i, token);
        pin->groups |= group_bit(i);
        pin->reach[i] = last->end_token;
        if (!add_end(pin, search, last))
            return FAIL(error, CAIRN_LIMIT, "the hit ends in more than %d different tails",
                        CAIRN_PIN_BOUNDARIES_MAX - 1);
    }
    if (search->spine)
        pin->ends[pin->end_count++].node = search->spine;
    return pin->end_count > 0 ? CAIRN_OK : FAIL(error, CAIRN_MISS, "the hit needs no objects");
}

enum cairn_status named_pin_create(const struct index *index, const struct keyspace *keyspace,
                                   const struct pin_request *request, struct named_pin **created,
                                   struct error *error)
{
    const struct layout *layout = keyspace->layout;
    struct end_search search = {.index = index, .keyspace = keyspace};
    uint32_t tokens = gather_nodes(&search, request);
    struct named_pin *pin = calloc(1, sizeof *pin + layout->group_count * sizeof *pin->reach);
    enum cairn_status status;
    if (!pin || search.nodes.failed) {
        status = FAIL_NO_MEMORY(error);
    } else if (tokens == 0 || tokens % layout->align_tokens != 0) {
        status = FAIL(error, CAIRN_MISS, "the layout has no prefix that can resume there");
    } else {
        memcpy(pin->name, request->name.data, request->name.bytes);
        pin->expires_at_s = NEVER_S;
        pin->tokens = tokens;
        status = find_ends(pin, &search, error);
    }
    VECTOR_FREE(&search.nodes);
    if (status != CAIRN_OK) {
        free(pin);
        return status;
    }
    for (uint32_t i = 0; i < pin->end_count; i++)
        node_ref(pin->ends[i].node);
    *created = pin;
    return CAIRN_OK;
}

void named_pin_destroy(struct index *index, struct named_pin *pin)
{
    assert(pin->covered_nodes == 0);
    for (uint32_t i = 0; i < pin->end_count; i++)
        node_unref(index, pin->ends[i].node);
    free(pin);
}

void named_pin_start_timer(struct index *index, struct named_pin *pin, uint32_t duration_s)
{
    pin->duration_s = duration_s;
    pin->expires_at_s =
        duration_s == CAIRN_PIN_FOREVER ? NEVER_S : (uint64_t)index_read_clock(index) + duration_s;
}

/* ---- Walking its nodes ---- */

uint64_t named_pin_needs(const struct named_pin *pin, const struct node *node)
{
    const struct layout *layout = node_keyspace(node)->layout;
    uint32_t token = node->end_token;
    uint64_t needs = 0;
    for (uint32_t i = 0; i < layout->group_count; i++) {
        const struct group *group = &layout->groups[i];
        if (!(pin->groups & group_bit(i)))
            continue;
        bool is_earlier_block = group->need.form != NEED_SNAPSHOT && token < pin->reach[i] &&
                                token % group->block_tokens == 0;
        if (token == pin->reach[i] ||
            (is_earlier_block && token > hit_span_start(group, pin->tokens)))
            needs |= group_bit(i);
    }
    return needs;
}

struct pin_walk pin_walk_begin(struct named_pin *pin)
{
    return (struct pin_walk){.pin = pin, .node = pin->ends[0].node};
}

void pin_walk_advance(struct pin_walk *walk)
{
    walk->passed++;
    walk->node = walk->passed < walk->pin->end_count ? walk->pin->ends[walk->passed].node
                                                     : node_parent(walk->node);
}

/* A link is permanent, so a walk that passes this check takes the same way for as long as the pin
 * lasts. Only damage leaves a parent unlinked, and only a wrong request has tails of two prompts.
 */
static bool is_on_one_chain(const struct pin_walk *walk)
{
    const struct named_pin *pin = walk->pin;
    const struct node *node = walk->node;
    uint32_t step = keyspace_of(pin)->layout->step_tokens;
    const struct node *parent = node_parent(node);
    if (node->end_token == 0 || node->hash_bytes != pin->ends[0].node->hash_bytes ||
        (parent ? parent->end_token : 0) != (node->end_token - 1) / step * step)
        return false;
    for (uint32_t i = 0; i < MIN(walk->passed, pin->end_count); i++) {
        const struct node *end = pin->ends[i].node;
        const struct node *twin = end->end_token == node->end_token ? end : node_parent(end);
        if (twin && twin != node && twin->end_token == node->end_token)
            return false;
    }
    return true;
}

static uint64_t entries_of(const struct node *node)
{
    return node_entries(node) + 1; /* its pin_entry */
}

enum cairn_status pin_cover_step(struct disk_tier *disk, struct pin_walk *walk,
                                 struct pin_growth *added, struct error *error)
{
    struct named_pin *pin = walk->pin;
    struct node *node = walk->node;
    if (!is_on_one_chain(walk))
        return FAIL(error, CAIRN_MISS, "the boundaries do not lie on one stored chain");
    uint64_t needs = named_pin_needs(pin, node);
    for (uint32_t i = 0; i < node->group_count; i++) {
        if (needs & group_bit(i) && !node_has_whole_group(disk->index, node, i))
            return fail_for_lack(error, keyspace_of(pin)->layout, pin, i, node->end_token);
    }
    struct pin_entry *entry = pin_entries_find(&disk->index->pin_entries, node);
    if (!entry && !(entry = pin_entries_add(&disk->index->pin_entries, node)))
        return FAIL_NO_MEMORY(error);
    if (entry->pins++ == 0) {
        disk->index->pinned_nodes += entries_of(node);
        added->nodes += entries_of(node);
    }
    pin->size.nodes += entries_of(node);
    for (uint32_t i = 0; i < node->group_count; i++)
        entry->needs[i] += (needs & group_bit(i)) != 0;
    for (uint32_t i = 0; i < node->object_count; i++) {
        struct object *object = node_object(node, i);
        if (!(needs & group_bit(object->group)))
            continue;
        pin_growth_count(&pin->size, disk, object, true);
        pin->object_bytes += object->bytes;
        if (!object->has_named_pin) {
            pin_growth_count(added, disk, object, true);
            disk_tier_set_named_pin(disk, object, true);
        }
    }
    pin->covered_nodes++;
    pin_walk_advance(walk);
    return CAIRN_OK;
}

void pin_uncover_step(struct disk_tier *disk, struct pin_walk *walk)
{
    struct node *node = walk->node;
    struct pin_entry *entry = pin_entries_find(&disk->index->pin_entries, node);
    uint64_t needs = named_pin_needs(walk->pin, node);
    for (uint32_t i = 0; i < node->group_count; i++)
        entry->needs[i] -= (needs & group_bit(i)) != 0;
    for (uint32_t i = 0; i < node->object_count; i++) {
        struct object *object = node_object(node, i);
        if (object->has_named_pin && entry->needs[object->group] == 0)
            disk_tier_set_named_pin(disk, object, false);
    }
    if (--entry->pins == 0) {
        disk->index->pinned_nodes -= entries_of(node);
        pin_entries_remove(&disk->index->pin_entries, entry);
    }
    walk->pin->covered_nodes--;
    pin_walk_advance(walk);
}

uint64_t pin_discount_step(const struct disk_tier *disk, struct pin_walk *walk,
                           struct pin_growth *growth)
{
    const struct node *node = walk->node;
    const struct pin_entry *entry = pin_entries_find(&disk->index->pin_entries, node);
    uint64_t needs = named_pin_needs(walk->pin, node);
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < node->object_count; i++) {
        const struct object *object = node_object(node, i);
        if (!object->has_named_pin || !(needs & group_bit(object->group)) ||
            entry->needs[object->group] > 1)
            continue;
        bytes += quota_charge_bytes(object->bytes);
        if (!object->is_pinned)
            pin_growth_count(growth, disk, object, false);
    }
    growth->nodes -= entry->pins == 1 ? entries_of(node) : 0;
    pin_walk_advance(walk);
    return bytes;
}

/* ---- Its place in the table ---- */

static void count_pin(struct disk_tier *disk, const struct named_pin *pin, bool is_present)
{
    uint64_t one = is_present ? 1 : UINT64_MAX;
    keyspace_of(pin)->info.tenant->info.named_pins += one;
    disk->index->named_pin_count += one;
    disk->index->pin_end_count += one;
    if (!config_has_disk(disk->config))
        return;
    disk->space.pinned_bytes += one * NAMED_PIN_CHARGE_BYTES;
    (is_present ? disk_space_charge : disk_space_refund)(&disk->space, NAMED_PIN_CHARGE_BYTES);
}

bool named_pin_list(struct disk_tier *disk, struct named_pin *pin, struct named_pin *namesake)
{
    if (!pin_table_add(&keyspace_of(pin)->named_pins, &disk->index->pin_entries, pin, namesake))
        return false;
    if (!namesake)
        count_pin(disk, pin, true);
    return true;
}

void named_pin_unlist(struct disk_tier *disk, struct named_pin *pin)
{
    struct keyspace *keyspace = keyspace_of(pin);
    commit_queue_remove_pin(&disk->commits, keyspace, named_pin_record_key(keyspace, pin));
    count_pin(disk, pin, false);
    pin_table_remove(&keyspace->named_pins, pin);
}

bool named_pin_restore(struct disk_tier *disk, struct keyspace *keyspace,
                       const struct stored_record *record, uint64_t *over_limit_count)
{
    struct pin_request request = {
        .name = record->pin_name, .tokens = record->end_token, .boundaries = record->boundaries};
    struct named_pin *pin;
    struct error error;
    if (record->expires_at_s < index_read_clock(disk->index) ||
        pin_table_find(&keyspace->named_pins, request.name) ||
        named_pin_create(disk->index, keyspace, &request, &pin, &error) != CAIRN_OK)
        return false;
    /* The record may be from a clock that was far ahead. */
    named_pin_start_timer(disk->index, pin, record->duration_s);
    pin->expires_at_s = MIN(pin->expires_at_s, record->expires_at_s);
    struct pin_walk walk = pin_walk_begin(pin);
    while (walk.node && pin_cover_step(disk, &walk, &(struct pin_growth){0}, &error) == CAIRN_OK)
        continue;
    bool is_over_limit =
        !walk.node &&
        pin_limits_check(disk, keyspace->info.tenant, &(struct pin_growth){0}, &error) != CAIRN_OK;
    *over_limit_count += is_over_limit;
    if (!walk.node && !is_over_limit && named_pin_list(disk, pin, NULL))
        return true;
    for (walk = pin_walk_begin(pin); pin->covered_nodes > 0;)
        pin_uncover_step(disk, &walk);
    named_pin_destroy(disk->index, pin);
    return false;
}
