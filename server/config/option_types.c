/* The kinds of value that only the server's options have. */
#include "server/config/option_types.h"

#include "base/cpu_numa.h"
#include "cluster/url.h"

#include <stdlib.h>
#include <strings.h>

bool option_parse_addresses(const struct cli_option *option, const char *text, struct error *error)
{
    struct address *addresses = option->custom;
    struct cluster_url list;
    bool is_good = cluster_url_parse(&list, text, error) == CAIRN_OK;
    if (is_good && list.kind != CLUSTER_LIST)
        is_good = FAIL(error, false, "\"%s\" is a cluster's address, not a server's", text);
    for (size_t i = 0; is_good && i < list.count; i++) {
        if ((is_good = option_list_grow(option, error)))
            addresses[*option->list_count - 1] = list.addresses[i];
    }
    free(list.addresses);
    return is_good;
}

bool option_parse_host_port(const struct cli_option *option, const char *text, struct error *error)
{
    struct address_item item;
    const char *rest = text;
    if (address_list_next(&rest, &item, error) == CAIRN_OK && address_list_is_empty(rest)) {
        if (strcmp(item.scheme, "http://") == 0)
            *item.scheme = '\0';
        const char *colon = strrchr(item.rest, ':');
        /* Without a port, the address would get that of the clients. */
        if (!*item.scheme && colon && !strchr(colon, ']') &&
            address_from_item(option->custom, &item, NULL, error) == CAIRN_OK)
            return true;
    }
    return FAIL(error, false, "\"%s\" is not HOST:PORT, such as 127.0.0.1:7412", text);
}

bool option_parse_nodes(const struct cli_option *option, const char *text, struct error *error)
{
    struct numa_choice *numa = option->custom;
    numa->is_auto = strcasecmp(text, "auto") == 0;
    numa->nodes = 0;
    return numa->is_auto || strcasecmp(text, "off") == 0 || numa_parse(text, &numa->nodes) ||
           FAIL(error, false, "\"%s\" is not auto, off or a list such as 0,2-3", text);
}

bool option_parse_mode(const struct cli_option *option, const char *text, struct error *error)
{
    char *end;
    unsigned long mode = strtoul(text, &end, 8);
    if (*end != '\0' || mode == 0 || mode > 0777)
        return FAIL(error, false, "\"%s\" is not a mode such as 0660", text);
    *(unsigned *)option->custom = (unsigned)mode;
    return true;
}

bool max_age_parse(const char *text, uint32_t *max_age_s)
{
    *max_age_s = 0;
    return strcasecmp(text, "unlimited") == 0 || duration_parse(text, max_age_s);
}

bool option_parse_max_age(const struct cli_option *option, const char *text, struct error *error)
{
    return max_age_parse(text, option->custom) ||
           FAIL(error, false, "\"%s\" is neither a time " DURATION_EXAMPLES ", nor unlimited",
                text);
}
