/* The rate of writes to the drives, and the daily budget for them. */
#include "storage/disk/wear.h"

#include "base/xxh3.h"

#include <math.h>

#define DAY_S 86400.0
#define BURSTS_PER_DAY 24.0 /* unspent budget is kept up to an hour's worth */
#define RATE_S_MIN 60.0     /* so that the first writes are not taken for the whole day's pace */

static double burst_bytes(const struct wear *wear)
{
    return (double)wear->config->write_bytes_per_day / BURSTS_PER_DAY;
}

static double seconds_between(uint64_t first_ns, uint64_t last_ns)
{
    return (double)(last_ns - first_ns) / (double)NS_PER_S;
}

_Static_assert(sizeof(struct saved_debt) == 24, "the stored format has no padding");

static uint64_t checksum_of(const struct saved_debt *debt)
{
    return XXH3_64bits(debt, offsetof(struct saved_debt, checksum));
}

/* What the last run left, less what the time since then has paid. */
static double inherited_debt_bytes(const struct store_config *config)
{
    struct saved_debt debt = {0};
    config->disk->read_debt(config->disk, &debt, sizeof debt);
    if (debt.checksum != checksum_of(&debt))
        return 0;
    uint64_t now_s = config->clock->unix_s(config->clock);
    double days = (double)(now_s - MIN(now_s, debt.unix_s)) / DAY_S;
    double budget = (double)config->write_bytes_per_day;
    return fmax(0, fmin((double)debt.bytes, budget) - budget * days);
}

struct saved_debt wear_debt_after(const struct wear *wear, uint64_t bytes)
{
    const struct store_config *config = wear->config;
    double owed = fmin((double)bytes - wear->credit_bytes, (double)config->write_bytes_per_day);
    struct saved_debt debt = {.bytes = (uint64_t)fmax(0, owed),
                              .unix_s = config->clock->unix_s(config->clock)};
    debt.checksum = checksum_of(&debt);
    return debt;
}

void wear_init(struct wear *wear, const struct store_config *config)
{
    uint64_t now_ns = config_has_disk(config) ? config_now_ns(config) : 0;
    *wear = (struct wear){.config = config, .credited_ns = now_ns, .sampled_ns = now_ns};
    if (config_has_disk(config) && config->write_bytes_per_day > 0)
        wear->credit_bytes = -inherited_debt_bytes(config);
}

void wear_update(struct wear *wear, uint64_t payload_bytes, uint64_t now_ns)
{
    const struct store_config *config = wear->config;
    uint64_t total = MAX(wear->written_bytes, payload_bytes);
    double unsampled_s = seconds_between(wear->sampled_ns, now_ns);
    if (unsampled_s >= 1) {
        double weight = exp(-unsampled_s / DAY_S);
        wear->weighted_bytes *= weight;
        wear->weighted_s = wear->weighted_s * weight + DAY_S * (1 - weight);
        wear->sampled_ns = now_ns;
        uint64_t counted = config->process_written_bytes ? config->process_written_bytes() : 0;
        total = MAX(total, counted);
    }
    double new_bytes = (double)(total - wear->written_bytes);
    wear->written_bytes = total;
    wear->weighted_bytes += new_bytes;

    double budget = (double)config->write_bytes_per_day;
    double earned = budget * seconds_between(wear->credited_ns, now_ns) / DAY_S;
    wear->credited_ns = now_ns;
    /* One large flush must not stop the write-back for more than a day. */
    wear->credit_bytes =
        fmax(-budget, fmin(burst_bytes(wear), wear->credit_bytes + earned) - new_bytes);
}

uint64_t wear_bytes_per_day(const struct wear *wear)
{
    return (uint64_t)(wear->weighted_bytes / fmax(RATE_S_MIN, wear->weighted_s) * DAY_S);
}

bool wear_can_afford(const struct wear *wear, uint64_t bytes)
{
    /* A prefix that is larger than a burst goes into debt. */
    return wear->config->write_bytes_per_day == 0 ||
           wear->credit_bytes >= fmin((double)bytes, burst_bytes(wear) / 2);
}

bool wear_has_surplus(const struct wear *wear, uint64_t bytes)
{
    return wear->config->write_bytes_per_day == 0 ||
           wear->credit_bytes - (double)bytes > burst_bytes(wear) / 2;
}
