/* Text, addresses, encoders, spans, vectors, options and the streaming copy. */
#include "base/address.h"
#include "base/command_line.h"
#include "base/spans.h"
#include "base/stream_copy.h"
#include "base/text.h"
#include "base/user_path.h"
#include "base/vector.h"
#include "tests/unit/unit.h"

#include <limits.h>

TEST(sizes_take_binary_and_decimal_units)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } GOOD[] = {{"0", 0},           {"4096", 4096},      {"7B", 7},        {"4G", 4 * GIB},
                {"4 gib", 4 * GIB}, {"4GB", 4000000000}, {"1.5KiB", 1536}, {"2Ti", 2048 * GIB}};
    static const char *const BAD[] = {"",     "-1",    " 1",    "GiB", "1e3",
                                      "0x10", "1.2.3", "4GiBs", "4iB", "2000PiB"};
    uint64_t bytes;
    for (size_t i = 0; i < COUNT_OF(GOOD); i++)
        ck_assert_msg(size_parse(GOOD[i].text, &bytes) && bytes == GOOD[i].bytes, "%s",
                      GOOD[i].text);
    for (size_t i = 0; i < COUNT_OF(BAD); i++)
        ck_assert_msg(!size_parse(BAD[i], &bytes), "%s", BAD[i]);
    struct size_text texts[] = {size_format(1023), size_format(3 * MIB / 2)};
    ck_assert_str_eq(texts[0].text, "1023 B");
    ck_assert_str_eq(texts[1].text, "1.5 MiB");
}

TEST(numbers_and_seconds_keep_to_their_range)
{
    uint64_t value;
    ck_assert(number_parse("18446744073709551615", UINT64_MAX, &value) && value == UINT64_MAX);
    ck_assert(!number_parse("18446744073709551616", UINT64_MAX, &value));
    ck_assert(!number_parse("11", 10, &value) && !number_parse("-1", UINT64_MAX, &value));
    ck_assert(!number_parse("", 10, &value) && !number_parse("1 ", 10, &value));
    uint32_t ms;
    ck_assert(seconds_parse("0.5s", &ms) && ms == 500);
    ck_assert(seconds_parse("0.0001", &ms) && ms == 1);
    ck_assert(!seconds_parse("0", &ms) && !seconds_parse("5m", &ms));
    ck_assert(!seconds_parse("3000000", &ms));
}

TEST(hex_is_read_in_either_case)
{
    uint8_t bytes[2];
    ck_assert(hex_parse(bytes, "0aFf", 4));
    assert_hex((struct slice){bytes, 2}, "0aff");
    ck_assert(!hex_parse(bytes, "0aF", 3) && !hex_parse(bytes, "0g", 2));
}

TEST(an_error_is_one_printable_line_that_keeps_its_cause)
{
    struct error error;
    /* A newline, an escape, a C1 control, an overlong slash, a surrogate and half a character. */
    error_set(&error, "\xc3\xa9 \n \x1b \xc2\x9b \xc0\xaf \xed\xa0\x80 \xe2\x82");
    ck_assert_str_eq(error.text, "\xc3\xa9 ? ? ?? ?? ??? ??");
    ck_assert(text_is_printable(error.text) && !text_is_printable("a\tb"));
    error_set(&error, "the cause");
    error_prefix(&error, "%02000d", 0);
    ASSERT_CONTAINS(error.text, "0: the cause");
}

TEST(every_status_has_a_name_of_its_own)
{
    for (enum cairn_status status = CAIRN_OK; status <= CAIRN_AGAIN; status++) {
        REQUIRE(cairn_status_text(status));
        for (enum cairn_status other = CAIRN_OK; other < status; other++)
            REQUIRE(strcmp(cairn_status_name(status), cairn_status_name(other)) != 0);
    }
    ck_assert_str_eq(cairn_status_name(255), "unknown");
}

static void set_home(void)
{
    setenv("HOME", "/home/a b", 1);
    setenv("POD", "pod-1", 1);
    unsetenv("UNSET");
}

TEST(addresses_have_one_normal_form)
{
    static const char *const FORMS[][2] = {{"unix:/a/b", "unix:/a/b"},
                                           {"unix:///a/b", "unix:/a/b"},
                                           {" 'UNIX:/a/b/'\r\n", "unix:/a/b"},
                                           {"unix:/it's a b,c;d:e", "unix:/it's a b,c;d:e"},
                                           {"unix:~/s", "unix:/home/a b/s"},
                                           {"unix://$HOME/s", "unix:/home/a b/s"},
                                           {"unix:file:///a b%3A1", "unix:/a b:1"},
                                           {"unix:s", "unix:s"},
                                           {"tcp://host", "tcp://host:7411"},
                                           {"\xef\xbb\xbf\"Tls://Host:1/\",\n", "tls://Host:1"},
                                           {"host:1", "tcp://host:1"},
                                           {"[::1]:80/", "tcp://[::1]:80"},
                                           {"tcp://[fe80::1%eth0]:80", "tcp://[fe80::1%eth0]:80"},
                                           {"rdma://host:65535", "rdma://host:65535"}};
    set_home();
    for (size_t i = 0; i < COUNT_OF(FORMS); i++) {
        struct address address, again;
        struct error error;
        ASSERT_OK(address_parse(&address, FORMS[i][0], &error));
        ck_assert_str_eq(address.text, FORMS[i][1]);
        ASSERT_OK(address_parse_exact(&again, address.text, &error));
        ck_assert_str_eq(again.text, address.text);
    }
}

TEST(a_refused_address_names_its_fault)
{
    char long_path[128] = "unix:";
    memset(long_path + 5, 'a', 108);
    const char *const faults[][2] = {{"host", "expected unix:PATH"},
                                     {"/run/socket", "expected unix:PATH"},
                                     {"http://host:1", "expected unix:PATH"},
                                     {" \"\" ", "it is empty"},
                                     {"unix:", "path is missing"},
                                     {long_path, "too long"},
                                     {"unix:/a host:1", "ambiguous whether \"host:1\""},
                                     {"unix:$UNSET/s", "UNSET is not set"},
                                     {"tcp://a:1 b:2", "not a list"},
                                     {"tcp://:1", "the host"},
                                     {"tcp://a/b", "no host name"},
                                     {"tcp://[::1", "the ]"},
                                     {"tcp://h:65536", "the port"}};
    set_home();
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        struct address address;
        struct error error;
        ASSERT_STATUS(address_parse(&address, faults[i][0], &error), CAIRN_INVALID);
        ASSERT_CONTAINS(error.text, faults[i][1]);
    }
}

TEST(a_path_is_expanded_as_a_shell_or_a_browser_would)
{
    static const char *const FORMS[][2] = {{"~", "/home/a b"},
                                           {" \"~/kv\"\r\n", "/home/a b/kv"},
                                           {"~root/kv", "/root/kv"},
                                           {"$HOME/kv", "/home/a b/kv"},
                                           {"/mnt/${POD}s/kv-$POD", "/mnt/pod-1s/kv-pod-1"},
                                           {"file:///a%20b/%24POD/100%", "/a b/$POD/100%"},
                                           {"FILE://localhost/kv", "/kv"},
                                           {"file:/kv", "/kv"},
                                           {"file://~/kv", "/home/a b/kv"},
                                           {"./~/a$UNSET/$/$1/%20*", "./~/a$UNSET/$/$1/%20*"}};
    set_home();
    for (size_t i = 0; i < COUNT_OF(FORMS); i++) {
        char path[PATH_MAX];
        struct error error;
        ASSERT_OK(user_path_expand(FORMS[i][0], path, &error));
        ck_assert_str_eq(path, FORMS[i][1]);
    }
}

TEST(a_refused_path_names_its_fault)
{
    char too_long[PATH_MAX] = "~/";
    memset(too_long + 2, 'a', PATH_MAX - 4);
    const char *const faults[][2] = {
        {"/mnt/$UNSET/kv", "UNSET is not set"}, {"kv-${UNSET}", "UNSET is not set"},
        {"${POD:-a}", "expected ${NAME}"},      {"~no-such-user/kv", "no user \"no-such-user\""},
        {"file://host/kv", "file:///PATH"},     {"s3://bucket/kv", "only a path or file://"},
        {"''", "the path is missing"},          {too_long, "too long"}};
    set_home();
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        char path[PATH_MAX];
        struct error error;
        ASSERT_STATUS(user_path_expand(faults[i][0], path, &error), CAIRN_INVALID);
        ASSERT_CONTAINS(error.text, faults[i][1]);
    }
}

TEST(a_reader_that_ran_short_stays_failed)
{
    struct writer out = {0};
    write_u16(&out, 0x0102);
    write_string(&out, "ab");
    assert_hex(writer_slice(&out), "0201 02000000 6162");
    struct reader in = reader_of(writer_slice(&out));
    ck_assert_uint_eq(read_u16(&in), 0x0102);
    struct reader counted = in;
    ck_assert(read_count(&counted, 2, 100) == 0 && counted.failed);
    ck_assert_uint_eq(read_u64(&in), 0);
    ck_assert_uint_eq(read_u8(&in), 0);
    ck_assert(!reader_done(&in));
    writer_free(&out);
}

TEST(spans_join_neighbours_and_are_consumed_from_the_front)
{
    static char memory[4 * IOV_MAX];
    struct spans spans = {0};
    spans_add(&spans, memory, 2);
    spans_add(&spans, memory + 9, 0);
    spans_add(&spans, memory + 2, 2);
    ck_assert_uint_eq(spans.count, 1);
    for (size_t i = 0; i <= IOV_MAX; i++)
        spans_add(&spans, memory + 5 + 3 * i, 2);
    spans_consume(&spans, 5);
    size_t count;
    const struct iovec *window = spans_window(&spans, &count);
    ck_assert(count == IOV_MAX && window->iov_base == memory + 6 && window->iov_len == 1);
    spans_consume(&spans, spans.bytes);
    ck_assert(!spans_window(&spans, &count) && count == 0);
    spans_free(&spans);
}

TEST(a_streaming_copy_moves_exactly_its_bytes_at_any_alignment)
{
    static uint8_t from[4096], to[4096], expected[4096];
    random_seed(1);
    for (size_t i = 0; i < sizeof from; i++)
        from[i] = (uint8_t)random_below(256);
    for (int i = 0; i < 5000; i++) {
        size_t source = random_below(128), target = random_below(128), bytes = random_below(3000);
        memcpy(expected + target, from + source, bytes);
        stream_copy(to + target, from + source, bytes);
        stream_copy_fence();
        REQUIRE(memcmp(to, expected, sizeof to) == 0);
    }
}

TEST(the_nearest_name_forgives_slips_case_and_dashes)
{
    const char *known[] = {"kind", "block_tokens", "window_tokens", "shards", "bytes"};
    const char *cases[][2] = {{"sahrds", "shards"},
                              {"BLOCK-TOKENS", "block_tokens"},
                              {"window", "window_tokens"},
                              {"byte", "bytes"},
                              {"", "kind"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct text_nearest nearest = {.given = cases[i][0]};
        for (size_t k = 0; k < COUNT_OF(known); k++)
            text_nearest_consider(&nearest, known[k]);
        ck_assert_str_eq(nearest.name, cases[i][1]);
    }
}

TEST(a_vector_keeps_its_items_as_it_grows_and_remembers_a_lack_of_memory)
{
    VECTOR(uint64_t) squares = {0};
    uint64_t visited = 0;
    VECTOR_FOREACH (square, &squares)
        visited++;
    for (uint64_t i = 0; i < 1000; i++)
        REQUIRE(VECTOR_PUSH(&squares, i * i));
    REQUIRE(!squares.failed);
    volatile size_t too_many = SIZE_MAX / 2;
    REQUIRE(!VECTOR_RESERVE(&squares, too_many) && squares.failed);
    VECTOR_FOREACH (square, &squares) {
        ck_assert_uint_eq(*square, visited * visited);
        visited++;
    }
    ck_assert_uint_eq(visited, 1000);
    VECTOR_FREE(&squares);
    REQUIRE(!squares.items && squares.count == 0 && squares.capacity == 0 && !squares.failed);
}

TEST(a_vector_gives_its_memory_back_in_steps_as_its_items_are_popped)
{
    VECTOR(uint64_t) numbers = {0};
    for (uint64_t i = 0; i < MIB / 2; i++)
        REQUIRE(VECTOR_PUSH(&numbers, i));
    for (uint64_t i = MIB / 2; i-- > 0;)
        REQUIRE(VECTOR_POP(&numbers) == i && (numbers.capacity - i) * sizeof i <= MIB);
    VECTOR_FREE(&numbers);
}

TEST(a_path_option_may_have_a_default)
{
    const char *directory = NULL;
    const struct cli_option table[] = {
        {"--dir", "DIR", "Where to write", .initial = "/var/tmp", .text = &directory,
         .is_path = true},
        {0},
    };
    option_table_set_initial(table);
    ck_assert_str_eq(directory, "/var/tmp");
}

TEST(a_duration_has_units_as_people_type_them)
{
    static const struct {
        const char *text;
        uint32_t seconds;
    } CASES[] = {{"90", 0},
                 {"6M", 0},
                 {"1H30M", 5400},
                 {"45s", 45},
                 {"30 Days", 2592000},
                 {"1h30m", 5400},
                 {"0.1h", 360},
                 {"720h0m0s", 2592000},
                 {"2w", 1209600},
                 {"1d 12H", 129600},
                 {"0", 0},
                 {"1h30", 0},
                 {"3mo", 0},
                 {"500ms", 0},
                 {"h", 0},
                 {"", 0},
                 {"1,5h", 0},
                 {"99999d", 0}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        uint32_t seconds = 0;
        ck_assert_int_eq(duration_parse(CASES[i].text, &seconds), CASES[i].seconds != 0);
        ck_assert_uint_eq(seconds, CASES[i].seconds);
    }
}
