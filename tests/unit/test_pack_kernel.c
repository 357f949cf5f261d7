/* The logic of the GPU's kernel gives the CPU's bytes, and the CPU's verdict on damaged ones. */
#include "tests/support/kernel_chunks.h"
#include "tests/unit/unit.h"

#define GUARD_BYTES 4096

static uint32_t any_order(void)
{
    return 2 * random_below(1000) + 1;
}

/* Values around the base, of which one in `odds` is any 16 bits instead. The job has its plan. */
static struct pack_job plan_values(uint32_t bytes, uint32_t base, uint32_t odds)
{
    struct pack_job job = job_create(bytes, bytes + GUARD_BYTES);
    uint8_t *plain = (uint8_t *)job.plain;
    for (uint32_t i = 0; i < bytes; i++) {
        uint32_t byte = random_below(256);
        bool is_any = i % 2 == 0 || one_in(odds);
        plain[i] = (uint8_t)(is_any ? byte : (byte & SIGN_BIT) + base + byte % CODED_MAGNITUDES);
    }
    REQUIRE(job_run(&job, JOB_PLAN, any_order()));
    job.stored_bytes = chunk_size_with_escapes(bytes, job.escape_count);
    REQUIRE(job.stored_bytes < bytes);
    return job;
}

static void job_free(struct pack_job job)
{
    free(job.plain);
    free(job.stored);
}

static enum agreement unpack(struct pack_job job)
{
    return unpack_both_ways(job.stored, job.stored_bytes, job.plain_bytes, any_order());
}

static void expect_bytes_of_cpu(struct pack_job job)
{
    uint8_t *expected = malloc(job.stored_bytes);
    REQUIRE(chunk_pack(
        (struct chunk){.plain = CURSOR_OVER(job.plain, job.plain_bytes),
                       .stored = CURSOR_OVER(expected, job.stored_bytes),
                       .plain_bytes = job.plain_bytes,
                       .plan = {.stored_bytes = job.stored_bytes, .base = (uint8_t)job.base}},
        false));
    REQUIRE(job_run(&job, JOB_PACK, any_order()));
    REQUIRE(memcmp(job.stored, expected, job.stored_bytes) == 0);
    REQUIRE(unpack(job) == BOTH_ACCEPT);
    free(expected);
    job_free(job);
}

TEST(the_kernel_finds_each_base_and_packs_as_the_cpu_does)
{
    for (uint32_t base = 0; base <= BASE_MAX; base++) {
        struct pack_job job = plan_values(4000 + random_below(8000), base, 20);
        ck_assert_uint_eq(job.base, base);
        expect_bytes_of_cpu(job);
    }
    for (uint32_t less = 0; less < 3; less++)
        expect_bytes_of_cpu(plan_values(CHUNK_PLAIN_BYTES - less, 60, 5));
}

TEST(values_that_outgrow_their_plan_fail_within_the_chunk)
{
    struct pack_job job = plan_values(16 * KIB, 60, 100);
    memset(job.plain, 0x11, job.plain_bytes);
    memset(job.stored + job.stored_bytes, 0, GUARD_BYTES);
    REQUIRE(!job_run(&job, JOB_PACK, any_order()));
    REQUIRE(memcmp(job.stored + job.stored_bytes, (uint8_t[GUARD_BYTES]){0}, GUARD_BYTES) == 0);
    job_free(job);
}

TEST(the_kernel_refuses_the_damage_that_the_cpu_refuses)
{
    struct pack_job job = plan_values(1000, 60, 20);
    size_t refused = 0;
    REQUIRE(job_run(&job, JOB_PACK, 1));
    for (uint32_t bit = 0; bit < 8 * job.stored_bytes; bit++) {
        job.stored[bit / 8] ^= 1 << bit % 8;
        enum agreement agreement = unpack(job);
        REQUIRE(agreement != DECODERS_DISAGREE);
        refused += agreement == BOTH_REFUSE;
        job.stored[bit / 8] ^= 1 << bit % 8;
    }
    /* Only the footer's padding may change unnoticed. */
    ck_assert_uint_gt(refused, 8 * (size_t)(job.stored_bytes - PACK_ALIGN_BYTES));
    job_free(job);
}

/* Their count does not fit the footer's 16 bits. A sanitizer sees any read beyond the footer. */
TEST(a_whole_chunk_of_escapes_is_refused)
{
    struct pack_job job =
        job_create(CHUNK_PLAIN_BYTES, chunk_size_with_escapes(CHUNK_PLAIN_BYTES, 0));
    memset(job.stored, 0xff, job.stored_bytes);
    REQUIRE(unpack(job) == BOTH_REFUSE);
    memset(job.stored + job.stored_bytes - PACK_ALIGN_BYTES, 0, PACK_ALIGN_BYTES);
    REQUIRE(unpack(job) == BOTH_REFUSE);
    job_free(job);
}
