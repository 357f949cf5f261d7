/* Runs cairn-tokenize. */
#include "tools/cairnctl/tokenizer.h"

#include "base/json.h"
#include "tools/common/files.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#define PROGRAM "cairn-tokenize"

/* It reads the file as its standard input. Returns an errno. */
static int start(const struct tokenizer_input *input, int from, int to, pid_t *child)
{
    const char *words[10] = {PROGRAM,       input->is_chat ? "--messages=-" : "--text=-",
                             "--tokenizer", input->tokenizer,
                             "--engine",    input->engine};
    size_t count = 6;
    if (input->has_adapter)
        words[count++] = "--has-lora";
    if (input->chat_template) {
        words[count++] = "--chat-template";
        words[count++] = input->chat_template;
    }
    posix_spawn_file_actions_t actions;
    int failure = posix_spawn_file_actions_init(&actions);
    if (failure != 0)
        return failure;
    if ((failure = posix_spawn_file_actions_adddup2(&actions, from, STDIN_FILENO)) == 0 &&
        (failure = posix_spawn_file_actions_adddup2(&actions, to, STDOUT_FILENO)) == 0)
        failure = posix_spawnp(child, PROGRAM, &actions, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

static enum cairn_status run(const struct tokenizer_input *input, int from, json_t **request,
                             struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return FAIL(error, CAIRN_SYSTEM_ERROR, "make a pipe: %m");
    pid_t child = 0;
    int failure = start(input, from, ends[1], &child);
    close(ends[1]);
    FILE *output = fdopen(ends[0], "r");
    if (failure == 0 && output)
        *request = json_loadf(output, JSON_ALLOW_NUL, NULL);
    output ? fclose(output) : close(ends[0]);
    if (failure != 0)
        return FAIL(
            error, CAIRN_SYSTEM_ERROR,
            "run " PROGRAM ": %s. It comes with Cairn's Python package, so install that "
            "wheel with its extra [tokenizer] and put its bin/ in the PATH. Or give --tokens",
            strerror(failure));
    int outcome = 0;
    while (waitpid(child, &outcome, 0) < 0 && errno == EINTR)
        continue;
    if (outcome != 0 || !*request)
        return FAIL(error, CAIRN_INVALID, "the prompt could not be tokenized");
    return CAIRN_OK;
}

enum cairn_status tokenizer_run(const struct tokenizer_input *input, struct writer *tokens,
                                json_t **request, struct error *error)
{
    *request = NULL;
    FILE *file = file_open(input->path, error);
    if (!file) {
        error_prefix(error, "%s", input->path);
        return CAIRN_INVALID;
    }
    enum cairn_status status = run(input, fileno(file), request, error);
    if (file != stdin)
        fclose(file);
    const json_t *ids = json_object_get(*request, "tokens");
    for (size_t i = 0; status == CAIRN_OK && i < json_array_size(ids); i++)
        write_u32(tokens, (uint32_t)json_integer_value(json_array_get(ids, i)));
    return status == CAIRN_OK && tokens->failed ? FAIL_NO_MEMORY(error) : status;
}
