/* Turns text and chat messages into tokens. Tokenizers are written for Python, so this runs the
 * Python package's cairn-tokenize. */
#ifndef CAIRN_TOOLS_CAIRNCTL_TOKENIZER_H
#define CAIRN_TOOLS_CAIRNCTL_TOKENIZER_H

#include "base/bytes.h"
#include "base/error.h"

#include <jansson.h>

struct tokenizer_input {
    const char *tokenizer;
    const char *path;          /* may be "-" */
    bool is_chat;              /* the file has JSON, and not the prompt's text */
    const char *chat_template; /* a file, or NULL */
    const char *engine;        /* whose way of applying a template to follow; may be "" */
    bool has_adapter;          /* the user has named the request's LoRA adapter */
};

/* Appends each token as a uint32_t. `request` is for json_decref(), and has the "cache_salt" and
 * "extra_key" of a request's body, if it had them. */
enum cairn_status tokenizer_run(const struct tokenizer_input *input, struct writer *tokens,
                                json_t **request, struct error *error);

#endif
