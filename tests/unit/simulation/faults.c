/* Power cuts, and drives that fail, hang and return. */
#include "tests/unit/simulation/model.h"

void break_or_mend_drive(void)
{
    uint32_t drive = drive_bit(random_below(FAKE_DRIVES_MAX)) & fake_disk.disk.drives;
    uint32_t down = fake_disk.broken_drives | fake_disk.disk.unavailable_drives | drive;
    if (down == fake_disk.disk.drives || (fake_disk.broken_drives && !one_in(4))) {
        fake_disk_mend_drives(&fake_disk);
        return;
    }
    fake_disk.broken_drives |= drive;
    fake_disk.hangs = one_in(2);
}

void await_all_drives(void)
{
    fake_disk_mend_drives(&fake_disk);
    for (unsigned seconds = 0; fake_disk.disk.unavailable_drives; seconds++) {
        REQUIRE(seconds < 60);
        fixture_pass_ms(1000);
        fixture_settle();
    }
    fixture_run();
}

/* A get may fail. A put gives up the drive's copy, so its object is not durable for a while. */
void excuse_transfer(struct transfer *transfer)
{
    const struct request *request = &transfer->request;
    uint32_t drives = fake_disk.broken_drives | fake_disk.disk.unavailable_drives |
                      fixture.store->index.unavailable_drives;
    for (uint32_t i = 0; i < request->batch.count; i++) {
        size_t index = key_index(request->range, i);
        if (!is_on_drives(index, drives))
            continue;
        transfer->keys_before[index].must_be_there = false;
        if (!request->is_write)
            continue;
        keys[index].must_be_there = keys[index].is_pinned = false;
        for (struct pending *pending = pendings; pending < pendings + WAITS; pending++)
            pending->stamps[index] *= !pending->is_flush;
    }
}

void excuse_open_transfers(void)
{
    for (size_t i = 0; i < REQUESTS; i++) {
        if (transfers[i].request.claim)
            excuse_transfer(&transfers[i]);
    }
}

/* The drives that are broken stay so, and are absent at the start. */
static void restart(void)
{
    uint32_t broken_drives = fake_disk.broken_drives;
    fake_disk_mend_drives(&fake_disk);
    fake_disk.broken_drives = broken_drives;
    fake_disk.hangs = false;
    /* The other steps move only the monotonic clock. */
    fixture.calendar_s = (int64_t)index_read_clock(&fixture.store->index) - FAKE_UNIX_S;
    fixture_restart();
    apply_quota();
    check_lookup();
    await_all_drives();
}

void cut_power(void)
{
    end_await();
    for (size_t i = 0; i < REQUESTS; i++)
        drop(&transfers[i].request);
    for (size_t i = 0; i < WAITS; i++)
        cancel(&pendings[i]);
    cancel_change();
    end_interleaving();
    fake_disk_tear(&fake_disk);
    bool takes_single_turns = fixture.takes_single_turns;
    fixture.takes_single_turns = false;
    restart();
    fixture.takes_single_turns = takes_single_turns;
    if (has_neighbour)
        as_neighbour(check_first_key);
    REQUIRE(STATS.damaged_objects == 0);
    for (size_t i = 0; i < KEYS; i++) {
        if (key_index(key_range(i), 0) != i) {
            keys[i].is_doomed = false;
            continue;
        }
        uint32_t stamp = read_stamp(i);
        REQUIRE(stamp == 0 || (has_won[stamp] && stamp >= keys[i].floor));
        REQUIRE(!keys[i].must_be_there || (keys[i].is_doomed && stamp == 0) ||
                stamp == keys[i].stamp);
        keys[i] = (struct key){stamp, keys[i].floor, keys[i].floor, is_roomy && stamp != 0};
    }
}
