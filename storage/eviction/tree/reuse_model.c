/*
 * A life table for each class: of the nodes that reached an age, the share that was wanted at it.
 * Sparse classes lean on their family, and an empty family on "the younger, the likelier", so that
 * without evidence the order is by recency.
 */
#include "storage/eviction/tree/reuse_model.h"

#include "storage/eviction/tree/classes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define AGES 64 /* two to each doubling */
#define COHORTS_MAX 96
/* How far ahead a node's future counts: to 4,096 times its age. */
#define AGES_AHEAD 24
#define FIT_EVENTS_MIN 16
#define FIT_EVENTS_MAX 4096
/* Lessons fade over this many lifetimes of a node. */
#define MEMORY_LIFETIMES 32
/* The evidence that a guess is worth, in hits: for a family at one age, for a class as a whole, and
 * for a class at one age. */
#define FAMILY_GUESS_HITS 0.5F
#define CLASS_GUESS_HITS 2.0F
#define AGE_GUESS_HITS 8.0F
#define NEIGHBOUR_WEIGHT 0.25F

enum family { FAMILY_ENDS, FAMILY_FORKS, FAMILY_INNER, FAMILIES };

/* The nodes that arrived from one time up to the next cohort's, and have not departed. */
struct cohort {
    uint64_t since;
    uint32_t counts[CLASS_COUNT];
};

typedef float table_t[CLASS_COUNT][AGES];

struct reuse_model {
    uint64_t events; /* arrivals of anchors */
    uint64_t fit_at_events;
    uint64_t fitted_time;
    float lifetime;               /* 0: nothing has had to go yet */
    unsigned median_pause_bucket; /* of the ages at which ends were wanted */
    float weights[AGES];          /* of what arrived so long ago */
    table_t wanted;
    table_t departed;
    table_t at_risk; /* those that reached the age; scratch for a fit */
    table_t rates;
    size_t cohort_count;
    struct cohort cohorts[COHORTS_MAX]; /* oldest first */
};

static unsigned bucket_of(uint64_t age)
{
    if (age < 4)
        return (unsigned)age;
    unsigned bits = 63 - (unsigned)__builtin_clzll(age);
    return MIN(AGES - 1, 2 * bits + (unsigned)(age >> (bits - 1) & 1));
}

static float bucket_start(unsigned bucket)
{
    return bucket < 4 ? (float)bucket : (float)((uint64_t)(2 + bucket % 2) << (bucket / 2 - 1));
}

static enum family family_of(unsigned class_id)
{
    return class_is_end(class_id)     ? FAMILY_ENDS
           : class_is_inner(class_id) ? FAMILY_INNER
                                      : FAMILY_FORKS;
}

/* Until there is evidence, what was wanted more often counts as likelier. */
static float class_guess(unsigned class_id)
{
    return (float)(1 + (class_is_fork(class_id) ? class_id - CLASS_FORK : class_turn(class_id)));
}

static float fading(const struct reuse_model *model, float ticks)
{
    return model->lifetime > 0 ? expf(-ticks / (MEMORY_LIFETIMES * model->lifetime)) : 1;
}

static void count_at_risk(struct reuse_model *model, uint64_t now)
{
    memcpy(model->at_risk, model->departed, sizeof model->at_risk);
    for (size_t i = 0; i < model->cohort_count; i++) {
        const struct cohort *cohort = &model->cohorts[i];
        uint64_t until = i + 1 < model->cohort_count ? cohort[1].since : now;
        unsigned bucket = bucket_of(now - cohort->since - (until - cohort->since) / 2);
        for (unsigned class_id = 0; class_id < CLASS_COUNT; class_id++)
            model->at_risk[class_id][bucket] +=
                model->weights[bucket] * (float)cohort->counts[class_id];
    }
    for (unsigned class_id = 0; class_id < CLASS_COUNT; class_id++) {
        float older = 0;
        for (unsigned age = AGES; age-- > 0;) {
            float here = model->at_risk[class_id][age];
            /* Those that got no further without being wanted saw half of this age. */
            model->at_risk[class_id][age] =
                older + (here + MIN(here, model->wanted[class_id][age])) / 2;
            older += here;
        }
    }
}

static void fit_family(const struct reuse_model *model, enum family family, float chances[AGES])
{
    float guess = family == FAMILY_INNER ? 0.002F : 0.05F;
    for (unsigned age = 0; age < AGES; age++) {
        /* The second age of a doubling is the shorter for its start, and must not look likelier. */
        float wanted = FAMILY_GUESS_HITS * (age % 2 ? 0.83F : 1.17F);
        float at_risk = FAMILY_GUESS_HITS / guess;
        for (unsigned class_id = CLASS_END; class_id < CLASS_COUNT; class_id++) {
            if (family_of(class_id) == family) {
                wanted += model->wanted[class_id][age];
                at_risk += model->at_risk[class_id][age];
            }
        }
        chances[age] = wanted / at_risk;
    }
}

static void fit_class(const struct reuse_model *model, unsigned class_id, const float family[AGES],
                      float chances[AGES])
{
    const float *wanted = model->wanted[class_id];
    float expected[AGES];
    float all_wanted = CLASS_GUESS_HITS * class_guess(class_id);
    float all_expected = CLASS_GUESS_HITS;
    for (unsigned age = 0; age < AGES; age++) {
        expected[age] = model->at_risk[class_id][age] * family[age];
        all_wanted += wanted[age];
        all_expected += expected[age];
    }
    float factor = all_wanted / all_expected;
    for (unsigned age = 0; age < AGES; age++) {
        unsigned before = age > 0 ? age - 1 : age;
        unsigned after = MIN(age + 1, AGES - 1);
        float seen = wanted[age] + NEIGHBOUR_WEIGHT * (wanted[before] + wanted[after]);
        float due = expected[age] + NEIGHBOUR_WEIGHT * (expected[before] + expected[after]);
        float correction = (seen + AGE_GUESS_HITS) / (factor * due + AGE_GUESS_HITS);
        chances[age] = MIN(0.95F, family[age] * factor * correction);
    }
}

/* For each age, the best ratio of hits to time kept, over all times to give up at: Gittins's index.
 * The inputs are 0 from AGES on. The inner loop is over the ages, so that it is vectorised. */
static void find_best_rates(const float chances[AGES + AGES_AHEAD],
                            const float widths[AGES + AGES_AHEAD], float rates[AGES])
{
    float waiting[AGES];
    float hits[AGES] = {0};
    float ticks[AGES] = {0};
    float best[AGES] = {0};
    for (size_t age = 0; age < AGES; age++)
        waiting[age] = 1;
    for (size_t ahead = 0; ahead < AGES_AHEAD; ahead++) {
        float part = ahead == 0 ? 0.5F : 1;
        for (size_t age = 0; age < AGES; age++) {
            float chance = part * chances[age + ahead];
            hits[age] += waiting[age] * chance;
            ticks[age] += waiting[age] * part * widths[age + ahead] * (1 - chance / 2);
            waiting[age] *= 1 - chance;
            float rate = hits[age] / ticks[age];
            best[age] = MAX(best[age], rate);
        }
    }
    memcpy(rates, best, sizeof best);
}

static unsigned find_median_pause(const struct reuse_model *model)
{
    float wanted_by[AGES];
    float all = 0;
    for (unsigned age = 0; age < AGES; age++) {
        for (unsigned class_id = CLASS_END; class_is_end(class_id); class_id++)
            all += model->wanted[class_id][age];
        wanted_by[age] = all;
    }
    unsigned median = 0;
    while (wanted_by[median] < all / 2)
        median++;
    return median;
}

static void fade(struct reuse_model *model, uint64_t now)
{
    /* The floor keeps the tables clear of denormal numbers, which are slow. */
    float kept = fading(model, (float)(now - model->fitted_time));
    for (unsigned age = 0; age < AGES; age++) {
        model->weights[age] = MAX(1e-6F, fading(model, bucket_start(age)));
        for (unsigned class_id = 0; class_id < CLASS_COUNT; class_id++) {
            float *cells[] = {&model->wanted[class_id][age], &model->departed[class_id][age]};
            for (size_t i = 0; i < COUNT_OF(cells); i++)
                *cells[i] = *cells[i] * kept < 1e-9F ? 0 : *cells[i] * kept;
        }
    }
    model->fitted_time = now;
}

/* Joins the two cohorts that are the closest for their age, if there is no room for another. */
static void start_cohort(struct reuse_model *model, uint64_t now)
{
    struct cohort *cohorts = model->cohorts;
    if (model->cohort_count == COHORTS_MAX) {
        size_t best = 0;
        double least = INFINITY;
        for (size_t i = 0; i + 2 < COHORTS_MAX; i++) {
            double spread =
                (double)(now - cohorts[i].since) / (double)(now - cohorts[i + 2].since + 1);
            best = spread < least ? i : best;
            least = MIN(least, spread);
        }
        for (unsigned class_id = 0; class_id < CLASS_COUNT; class_id++)
            cohorts[best].counts[class_id] += cohorts[best + 1].counts[class_id];
        memmove(&cohorts[best + 1], &cohorts[best + 2], (COHORTS_MAX - best - 2) * sizeof *cohorts);
        model->cohort_count--;
    }
    cohorts[model->cohort_count++] = (struct cohort){.since = now + 1};
}

static void fit(struct reuse_model *model, uint64_t now)
{
    float families[FAMILIES][AGES];
    float widths[AGES + AGES_AHEAD] = {0};
    fade(model, now);
    count_at_risk(model, now);
    model->median_pause_bucket = find_median_pause(model);
    for (enum family family = 0; family < FAMILIES; family++)
        fit_family(model, family, families[family]);
    for (unsigned age = 0; age < AGES; age++)
        widths[age] = bucket_start(age + 1) - bucket_start(age);
    for (unsigned class_id = CLASS_END; class_id < CLASS_COUNT; class_id++) {
        float chances[AGES + AGES_AHEAD] = {0};
        fit_class(model, class_id, families[family_of(class_id)], chances);
        find_best_rates(chances, widths, model->rates[class_id]);
    }
    start_cohort(model, now);
    model->fit_at_events =
        model->events + MIN(FIT_EVENTS_MAX, MAX(FIT_EVENTS_MIN, model->events / 64));
}

struct reuse_model *reuse_model_create(void)
{
    struct reuse_model *model = calloc(1, sizeof *model);
    if (model)
        fit(model, 0);
    return model;
}

void reuse_model_restart(struct reuse_model *model, uint64_t now)
{
    model->fitted_time = now;
    model->cohorts[0].since = now + 1;
}

size_t reuse_model_bytes(void)
{
    return sizeof(struct reuse_model);
}

/* NULL for a time before the first. */
static struct cohort *cohort_at(struct reuse_model *model, uint64_t now, uint32_t age)
{
    size_t count = model->cohort_count;
    while (count > 0 && model->cohorts[count - 1].since + age > now)
        count--;
    return count > 0 ? &model->cohorts[count - 1] : NULL;
}

void reuse_model_arrive(struct reuse_model *model, unsigned class_id, uint64_t now)
{
    struct cohort *cohort = cohort_at(model, now, 0);
    if (!cohort)
        return;
    cohort->counts[class_id]++;
    model->events += class_is_anchor(class_id);
    if (model->events >= model->fit_at_events &&
        now >= model->cohorts[model->cohort_count - 1].since)
        fit(model, now);
}

void reuse_model_depart(struct reuse_model *model, unsigned class_id, uint64_t now, uint32_t age,
                        bool was_wanted)
{
    struct cohort *cohort = cohort_at(model, now, age);
    /* An age that has wrapped around leads to the wrong cohort. */
    if (!cohort || cohort->counts[class_id] == 0)
        return;
    cohort->counts[class_id]--;
    unsigned bucket = bucket_of(age);
    model->departed[class_id][bucket] += model->weights[bucket];
    model->wanted[class_id][bucket] += was_wanted ? model->weights[bucket] : 0;
}

void reuse_model_credit(struct reuse_model *model, unsigned class_id, uint64_t now, uint32_t age,
                        float share)
{
    if (cohort_at(model, now, age))
        model->wanted[class_id][bucket_of(age)] += share * model->weights[bucket_of(age)];
}

void reuse_model_note_lifetime(struct reuse_model *model, uint32_t age)
{
    model->lifetime += ((float)age + 1 - model->lifetime) / (model->lifetime > 0 ? 128 : 1);
}

bool reuse_model_is_long_pause(const struct reuse_model *model, uint32_t age)
{
    return bucket_of(age) > model->median_pause_bucket;
}

float reuse_model_rate(const struct reuse_model *model, unsigned class_id, uint32_t age)
{
    return model->rates[class_id][bucket_of(age)];
}
