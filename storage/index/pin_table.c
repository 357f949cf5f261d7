/* The containers of named pins and of their entries. */
#include "storage/index/pin_table.h"

/* A prompt's nodes lie at even distances, so the handle's low bits would not do. */
static size_t map_of(const struct node *node)
{
    return (handle_of(node) * UINT32_C(2654435761) >> 16) % PIN_ENTRY_MAPS;
}

struct pin_entry *pin_entries_find(const struct pin_entries *entries, const struct node *node)
{
    struct pin_entry *entry = NULL;
    if (node->has_named_pins)
        HASH_FIND(by_node, entries->maps[map_of(node)], &node, sizeof(void *), entry);
    return entry;
}

struct pin_entry *pin_entries_add(struct pin_entries *entries, struct node *node)
{
    struct pin_entry *entry = calloc(1, sizeof *entry + node->group_count * sizeof *entry->needs);
    if (!entry)
        return NULL;
    entry->node = node;
    HASH_ADD(by_node, entries->maps[map_of(node)], node, sizeof(void *), entry);
    node->has_named_pins = HASH_WAS_ADDED(entry->by_node);
    if (node->has_named_pins)
        return entry;
    free(entry);
    return NULL;
}

void pin_entries_remove(struct pin_entries *entries, struct pin_entry *entry)
{
    if (entry->has_loss)
        LIST_REMOVE(entry, in_losses);
    entry->node->has_named_pins = false;
    HASH_DELETE(by_node, entries->maps[map_of(entry->node)], entry);
    free(entry);
}

void pin_entries_clear(struct pin_entries *entries)
{
    for (size_t i = 0; i < PIN_ENTRY_MAPS; i++)
        HASH_FREE_ALL(by_node, entries->maps[i], free);
}

struct named_pin *pin_table_find(const struct pin_table *table, struct slice name)
{
    struct named_pin *pin;
    HASH_FIND(by_name, table->by_name, name.data, name.bytes, pin);
    return pin;
}

static void unlink_pin(struct pin_table *table, struct named_pin *pin)
{
    for (uint32_t i = 0; i < pin->end_count; i++)
        LIST_REMOVE(&pin->ends[i], at_node);
    HASH_DELETE(by_name, table->by_name, pin);
}

bool pin_table_add(struct pin_table *table, struct pin_entries *entries, struct named_pin *pin,
                   struct named_pin *namesake)
{
    if (!VECTOR_RESERVE(&table->slots, table->slots.count + 1))
        return false;
    HASH_ADD_KEYPTR(by_name, table->by_name, pin->name, strlen(pin->name), pin);
    if (!HASH_WAS_ADDED(pin->by_name))
        return false;
    if (namesake)
        unlink_pin(table, namesake);
    pin->slot = namesake                      ? namesake->slot
                : table->free_slots.count > 0 ? VECTOR_POP(&table->free_slots)
                                              : (uint32_t)table->slots.count++;
    table->slots.items[pin->slot] = pin;
    for (struct named_pin_end *end = pin->ends; end < pin->ends + pin->end_count; end++) {
        struct pin_entry *entry = pin_entries_find(entries, end->node);
        end->pin = pin;
        LIST_INSERT_HEAD(&entry->ends, end, at_node);
    }
    pin_table_note_expiry(table, entries, pin);
    return true;
}

void pin_table_remove(struct pin_table *table, struct named_pin *pin)
{
    unlink_pin(table, pin);
    table->slots.items[pin->slot] = NULL;
    VECTOR_PUSH(&table->free_slots, pin->slot);
    if (!table->by_name) {
        VECTOR_FREE(&table->slots);
        VECTOR_FREE(&table->free_slots);
    }
}

void pin_table_note_expiry(struct pin_table *table, struct pin_entries *entries,
                           const struct named_pin *pin)
{
    table->expiry_s = MIN(table->expiry_s, pin->expires_at_s);
    entries->due_s = MIN(entries->due_s, table->expiry_s);
}

void pin_table_note_loss(struct pin_table *table, struct pin_entries *entries,
                         const struct node *node)
{
    struct pin_entry *entry = pin_entries_find(entries, node);
    if (!entry->has_loss)
        LIST_INSERT_HEAD(&table->losses, entry, in_losses);
    entry->has_loss = true;
    if (!table->has_upkeep)
        entries->due_s = 0;
}

void pin_table_clear(struct pin_table *table)
{
    HASH_FREE_ALL(by_name, table->by_name, free);
    VECTOR_FREE(&table->slots);
    VECTOR_FREE(&table->free_slots);
}

struct cairn_chain named_pin_copy_ends(const struct named_pin *pin, uint8_t *hashes)
{
    size_t bytes = pin->ends[0].node->hash_bytes;
    for (uint32_t i = 0; i < pin->end_count; i++)
        memcpy(hashes + i * bytes, node_hash(pin->ends[i].node).data, bytes);
    return (struct cairn_chain){hashes, (uint32_t)bytes, pin->end_count};
}
