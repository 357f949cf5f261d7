/* The doctor's check of what a running server reports. Its limits may differ from this process's.
 */
#include "tools/cairnctl/doctor.h"

#include "base/address.h"
#include "base/cpu_numa.h"
#include "base/text.h"
#include "tools/cairnctl/catalog.h"
#include "tools/cairnctl/chain_root_check.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define RATED_FILLS_PER_DAY 3 /* few drives are rated for more */
#define AS_THE_SERVER "run `cairnctl doctor --dir DIR` as the server runs, to see why"

const json_t *doctor_server(struct doctor *doctor)
{
    if (!doctor->server && !*doctor->server_error.text &&
        store_reader_report(doctor->run, REPORT_STATUS, &doctor->server) != CAIRN_OK)
        doctor->server_error = doctor->run->error;
    return doctor->server;
}

static bool says(const json_t *report, const char *name, const char *text)
{
    return strcmp(field_text(report, name), text) == 0;
}

static const char *named_address(const struct doctor *doctor)
{
    const char *address = doctor->run->server ? doctor->run->server : getenv("CAIRN_SERVER");
    return address && *address ? address : NULL;
}

/* The default address is a socket too. */
static bool uses_socket(const struct doctor *doctor)
{
    const char *text = named_address(doctor);
    struct address address;
    return !text || (address_parse(&address, text, &(struct error){0}) == CAIRN_OK &&
                     address.scheme == SCHEME_UNIX);
}

static void check_data_path(struct doctor *doctor)
{
    struct cairn_path path = {0};
    if (cairn_explain_path(doctor->run->client, &path, NULL, &path) != CAIRN_OK)
        doctor_report(doctor, FINDING_FAULT,
                      "see the server's log and, for rdma://, the check rdma",
                      "it answers, but payloads cannot move: %s", cairn_last_error());
    else if (strcmp(path.name, "stream") == 0 && uses_socket(doctor))
        doctor_report(doctor, FINDING_WARNING,
                      "give this secret `mapping = yes`, if it may reach every tenant's objects",
                      "%s", path.reason);
    else
        doctor_report(doctor, FINDING_OK, NULL, "the data path is %s", path.name);
}

static void check_disk(struct doctor *doctor, const json_t *report)
{
    uint64_t damaged = field_count(json_object_get(report, "counters"), "damaged_objects");
    if (says(report, "disk", "failing"))
        doctor_report(doctor, FINDING_FAULT,
                      "its log has the cause, most often a full file system; it then recovers by "
                      "itself",
                      "its disk tier is failing, so nothing new is durable");
    size_t index;
    const json_t *drive;
    json_array_foreach (json_object_get(report, "drive_list"), index, drive) {
        const char *path = json_string_value(json_object_get(drive, "path"));
        if (says(drive, "state", "unavailable"))
            doctor_report(doctor, FINDING_FAULT,
                          "mount it again, or give it up with the server's --forget-drive",
                          "its drive %" PRIu64 " (%s) is unavailable", field_count(drive, "drive"),
                          path ? path : "no --extent-dir");
        else if (path && says(drive, "state", "full"))
            doctor_report(doctor, FINDING_WARNING, "free some space there, or lower --disk",
                          "the file system of %s is full, so it evicts to fit", path);
    }
    if (damaged > 0)
        doctor_report(doctor, FINDING_WARNING,
                      "check the drive; then stop the server and run `cairnctl verify`",
                      "it has dropped %" PRIu64 " damaged object%s", damaged,
                      damaged > 1 ? "s" : "");
    if (says(report, "disk", "none"))
        doctor_report(doctor, FINDING_NOTE, "give it --dir and --disk",
                      "it has no disk tier, so a restart loses everything");
    else if (json_is_false(json_object_get(report, "direct_io")))
        doctor_report(doctor, FINDING_WARNING, "put its directories on ext4 or XFS",
                      "its disk tier goes through the page cache");
    if (says(report, "disk_io", "threads"))
        doctor_report(doctor, FINDING_WARNING, "unless it has --disk-io threads, " AS_THE_SERVER,
                      "its disk tier uses threads, and not io_uring");
}

static void check_wear(struct doctor *doctor, const json_t *report)
{
    uint64_t disk_bytes = field_count(report, "disk_limit_bytes");
    if (disk_bytes == 0 || !json_object_get(report, "wear_bytes_per_day"))
        return;
    uint64_t rate = field_count(report, "wear_bytes_per_day");
    uint64_t budget = field_count(report, "wear_budget_bytes_per_day");
    uint64_t allowed = budget ? budget + budget / 10 : RATED_FILLS_PER_DAY * disk_bytes;
    uint64_t written = field_count(json_object_get(report, "counters"), "wear_bytes");
    /* A young server's rate is extrapolated, so it warns only once it has written that much. */
    bool is_too_much = MIN(rate, written) > allowed;
    const char *cure = budget
                           ? "plain puts and flushes are not held back; put with wait=False"
                           : "check the drives' rated writes a day, and set --disk-writes-per-day";
    doctor_report(doctor, is_too_much ? FINDING_WARNING : FINDING_OK, is_too_much ? cure : NULL,
                  "it writes %s a day to its drives, %.1f times its --disk; its budget is %s",
                  size_format(rate).text, (double)rate / (double)disk_bytes,
                  budget ? size_format(budget).text : "unlimited");
}

static void check_pages(struct doctor *doctor, const json_t *report)
{
    uint64_t faulted = field_count(report, "ram_faulted_bytes");
    uint64_t huge = field_count(report, "ram_huge_bytes");
    if (huge < faulted / 2)
        doctor_report(doctor, FINDING_WARNING,
                      "unless it has --huge-pages off, reserve them in " RESERVED_PAGES
                      "/nr_hugepages",
                      "only %s of its %s of RAM are in huge pages", size_format(huge).text,
                      size_format(faulted).text);
}

static void check_index(struct doctor *doctor, const json_t *report)
{
    uint64_t limit = field_count(report, "index_limit_entries");
    uint64_t evicted = field_count(json_object_get(report, "counters"), "index_evictions");
    if (limit > 0)
        doctor_report(doctor, FINDING_OK, NULL,
                      "its index has %" PRIu64 " of %" PRIu64 " entries, and a budget of %s",
                      field_count(report, "index_entries"), limit,
                      size_format(field_count(report, "index_limit_bytes")).text);
    if (evicted > 0)
        doctor_report(doctor, FINDING_WARNING,
                      "raise --max-entries, or give the layouts with long chains larger blocks",
                      "it has evicted %" PRIu64 " objects to keep its index within the budget",
                      evicted);
}

static void check_stalled(struct doctor *doctor, const json_t *report)
{
    const json_t *clients = json_object_get(report, "stalled_clients");
    for (size_t i = 0; i < json_array_size(clients); i++) {
        const json_t *client = json_array_get(clients, i);
        const char *name = field_text(client, "name");
        uint64_t bytes = field_count(client, "put_bytes") + field_count(client, "get_bytes");
        doctor_report(doctor, FINDING_WARNING, "resume that client, or end it",
                      "%s%s%s%s has kept %s of RAM for %" PRIu64 " s", field_text(client, "peer"),
                      *name ? " (" : "", name, *name ? ")" : "", size_format(bytes).text,
                      field_count(client, "age_s"));
    }
}

void check_server(struct doctor *doctor)
{
    const json_t *report = doctor_server(doctor);
    if (!report) {
        doctor_report(doctor, named_address(doctor) ? FINDING_FAULT : FINDING_NOTE,
                      "start it, or check --server or CAIRN_SERVER, and the secret", "%s",
                      doctor->server_error.text);
        return;
    }
    doctor_report(doctor, FINDING_OK, NULL, "Cairn %s answers", field_text(report, "version"));
    check_data_path(doctor);
    check_disk(doctor, report);
    check_wear(doctor, report);
    check_pages(doctor, report);
    check_index(doctor, report);
    check_stalled(doctor, report);
    if (says(report, "role", "read") || says(report, "role", "write"))
        doctor_report(doctor, FINDING_NOTE, "use a secret with the role admin",
                      "its pages and drives are not shown to the role %s",
                      field_text(report, "role"));
}

void check_chain_roots(struct doctor *doctor)
{
    json_auto_t *layouts = NULL, *lookups = NULL, *warnings = NULL;
    if (!doctor_server(doctor))
        return;
    if (store_reader_report(doctor->run, REPORT_LAYOUTS, &layouts) != CAIRN_OK ||
        store_reader_report(doctor->run, REPORT_LOOKUPS, &lookups) != CAIRN_OK)
        doctor_report(doctor, FINDING_NOTE, NULL, "not checked: %s", doctor->run->error.text);
    else if ((warnings = chain_root_check(layouts, lookups)) && !json_array_size(warnings))
        doctor_report(doctor, FINDING_OK, NULL, "no sign that engines hash from different roots");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        doctor_report(doctor, FINDING_WARNING, CHAIN_ROOT_CURE, "%s",
                      json_string_value(json_array_get(warnings, i)));
}
