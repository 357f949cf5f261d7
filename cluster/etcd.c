/* etcd's v3 API, through its JSON gateway. */
#include "cluster/etcd.h"

#include "base/system.h"
#include "base/text.h"
#include "base/user_path.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* For each host. A lease must outlast a dead one and the turn to the next. */
#define REQUEST_MS 2000
#define PASSWORD_BYTES_MAX 1024
#define TOKEN_BYTES_MAX 8192

/* Of gRPC. */
enum { CODE_INVALID_ARGUMENT = 3, CODE_PERMISSION_DENIED = 7, CODE_UNAUTHENTICATED = 16 };

struct etcd {
    const struct cluster_url *url;
    struct http_client *http_client;
    size_t host;   /* the one that answered last */
    json_t *login; /* NULL without a user */
    char *token;   /* NULL until it has logged in; empty if etcd has no users */
    char local_ip[64];
};

json_t *etcd_encode(const char *text)
{
    size_t bytes = text ? strlen(text) : 0;
    char *encoded = text ? malloc(bytes / 3 * 4 + 5) : NULL;
    if (encoded)
        EVP_EncodeBlock((uint8_t *)encoded, (const uint8_t *)text, (int)bytes);
    json_t *value = json_string(encoded);
    free(encoded);
    return value;
}

char *etcd_decode(const json_t *value, size_t bytes_max)
{
    size_t digits = json_string_length(value);
    char *text = digits > 0 && digits / 4 * 3 <= bytes_max ? calloc(digits + 1, 1) : NULL;
    if (!text || EVP_DecodeBlock((uint8_t *)text, (const uint8_t *)json_string_value(value),
                                 (int)digits) >= 0)
        return text;
    free(text);
    return NULL;
}

uint64_t etcd_number(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));
    uint64_t number;
    return text && number_parse(text, INT64_MAX, &number) ? number : 0;
}

/* libcurl opens its files for each connection, so their paths are made absolute. */
static enum cairn_status find_file(const struct cluster_url *url, const char *name,
                                   char room[PATH_MAX], const char **path, struct error *error)
{
    const char *text = environment_variable(name);
    *path = text ? room : NULL;
    if (!text)
        return CAIRN_OK;
    /* The cause of a bad path is left out, since it could quote a password put in its place. */
    if (user_path_expand(text, room, error) != CAIRN_OK)
        return FAIL(error, CAIRN_INVALID, "%s: " USER_PATH_REFUSAL, name);
    if (user_path_anchor(room, url->working_directory, error) != CAIRN_OK)
        return CAIRN_INVALID;
    return access(room, R_OK) == 0 ? CAIRN_OK : FAIL(error, CAIRN_INVALID, "%s: %m", name);
}

static enum cairn_status read_login(struct etcd *etcd, struct error *error)
{
    const char *user = environment_variable("CAIRN_ETCD_USER");
    char room[PATH_MAX];
    const char *path;
    if (find_file(etcd->url, "CAIRN_ETCD_PASSWORD_FILE", room, &path, error) != CAIRN_OK)
        return CAIRN_INVALID;
    const char *password = environment_variable("CAIRN_ETCD_PASSWORD");
    char line[PASSWORD_BYTES_MAX + 1] = "";
    if (path) {
        FILE *file = fopen(path, "re");
        if (!file)
            return FAIL(error, CAIRN_INVALID, "CAIRN_ETCD_PASSWORD_FILE: %m");
        size_t bytes = fread(line, 1, PASSWORD_BYTES_MAX, file);
        fclose(file);
        line[strcspn(line, "\r\n")] = '\0';
        password = line + text_bom_bytes(line, bytes);
    }
    if (user && password)
        etcd->login = json_pack("{ss ss}", "name", user, "password", password);
    explicit_bzero(line, sizeof line);
    if (!etcd->login && (user || password))
        return FAIL(error, CAIRN_INVALID,
                    "set both CAIRN_ETCD_USER and CAIRN_ETCD_PASSWORD_FILE or CAIRN_ETCD_PASSWORD, "
                    "in UTF-8");
    return CAIRN_OK;
}

enum cairn_status etcd_open(const struct cluster_url *url, struct interrupter interrupter,
                            struct etcd **opened, struct error *error)
{
    struct http_tls_files files;
    char rooms[3][PATH_MAX];
    *opened = NULL;
    if (find_file(url, "CAIRN_ETCD_CA_FILE", rooms[0], &files.authority, error) != CAIRN_OK ||
        find_file(url, "CAIRN_ETCD_CERT_FILE", rooms[1], &files.certificate, error) != CAIRN_OK ||
        find_file(url, "CAIRN_ETCD_KEY_FILE", rooms[2], &files.key, error) != CAIRN_OK)
        return CAIRN_INVALID;
    struct etcd *etcd = calloc(1, sizeof *etcd);
    if (!etcd)
        return FAIL_NO_MEMORY(error);
    etcd->url = url;
    enum cairn_status status = read_login(etcd, error);
    if (status == CAIRN_OK)
        status = http_client_open(&files, interrupter, &etcd->http_client, error);
    if (status == CAIRN_OK)
        *opened = etcd;
    else
        etcd_close(etcd);
    return status;
}

void etcd_close(struct etcd *etcd)
{
    if (!etcd)
        return;
    http_client_close(etcd->http_client);
    json_decref(etcd->login);
    free(etcd->token);
    free(etcd);
}

const char *etcd_local_ip(const struct etcd *etcd)
{
    return etcd->local_ip;
}

static const char *host_and_port(const struct etcd *etcd)
{
    return strchr(etcd->url->addresses[etcd->host].text, '/') + 2;
}

static enum cairn_status post(struct etcd *etcd, const char *method, const json_t *request,
                              struct http_exchange *exchange, struct error *error)
{
    char url[512];
    bool is_secure = etcd->url->addresses[etcd->host].scheme == SCHEME_TLS;
    snprintf(url, sizeof url, "http%s://%s/v3/%s", is_secure ? "s" : "", host_and_port(etcd),
             method);
    char *body = json_dumps(request, JSON_COMPACT);
    exchange->url = url;
    exchange->body = body;
    exchange->authorization = etcd->token && *etcd->token ? etcd->token : NULL;
    enum cairn_status status =
        body ? http_client_post(etcd->http_client, exchange, error) : FAIL_NO_MEMORY(error);
    if (status == CAIRN_UNAVAILABLE && !is_secure && strstr(error->text, "Empty reply"))
        error_set(error, "it hangs up without an answer; if it expects TLS, use etcds://");
    exchange->url = exchange->body = NULL;
    free(body);
    return status;
}

static bool says(const struct http_exchange *exchange, const char *text)
{
    return exchange->reply.data &&
           memmem(exchange->reply.data, exchange->reply.bytes, text, strlen(text));
}

/* An answer in plain text comes from in front of the gateway. */
static enum cairn_status explain_plain_answer(const struct http_exchange *exchange,
                                              struct error *error)
{
    if (exchange->code == 400 && says(exchange, "CommonName"))
        return FAIL(error, CAIRN_DENIED,
                    "with authentication on, its gateway refuses a client certificate that has a "
                    "common name (CN); give CAIRN_ETCD_CERT_FILE one without, and log in with "
                    "CAIRN_ETCD_USER");
    if (exchange->code == 404 && says(exchange, "404 page not found"))
        return FAIL(error, CAIRN_UNSUPPORTED,
                    "it has no v3 gateway (HTTP 404); if it is etcd 3.4 or later, add "
                    "`enable-grpc-gateway: true` to its --config-file, or start it with "
                    "--enable-grpc-gateway");
    return FAIL(error, CAIRN_UNAVAILABLE, "the answer (HTTP %ld) is not from etcd's v3 gateway%s",
                exchange->code, says(exchange, "HTTPS") ? "; with TLS, use etcds://" : "");
}

/* A streaming method reports inside "error", and under another name. */
static enum cairn_status judge(const json_t *reply, const struct http_exchange *exchange,
                               struct error *error)
{
    const json_t *inner = json_object_get(reply, "error");
    const json_t *fault = json_is_object(inner) ? inner : reply;
    const char *message = json_string_value(json_object_get(fault, "message"));
    json_int_t code = json_integer_value(json_object_get(fault, "code")) |
                      json_integer_value(json_object_get(fault, "grpc_code"));
    if (exchange->code == 200 && !inner &&
        (json_object_get(reply, "header") || json_object_get(reply, "result")))
        return CAIRN_OK;
    if (!message)
        return explain_plain_answer(exchange, error);
    bool is_denied = code == CODE_PERMISSION_DENIED || code == CODE_UNAUTHENTICATED ||
                     (code == CODE_INVALID_ARGUMENT &&
                      (strstr(message, "user name") || strstr(message, "auth")));
    return is_denied ? FAIL(error, CAIRN_DENIED, "%.200s (see CAIRN_ETCD_USER)", message)
                     : FAIL(error, CAIRN_UNAVAILABLE, "%.200s", message);
}

static enum cairn_status ask(struct etcd *etcd, const char *method, const json_t *request,
                             json_t **reply, struct error *error)
{
    struct http_exchange exchange = {.timeout_ms = REQUEST_MS};
    enum cairn_status status = post(etcd, method, request, &exchange, error);
    json_decref(*reply);
    *reply = json_loadb((char *)exchange.reply.data, exchange.reply.bytes, 0, NULL);
    if (status == CAIRN_OK)
        status = judge(*reply, &exchange, error);
    if (status == CAIRN_OK && *exchange.local_ip)
        memcpy(etcd->local_ip, exchange.local_ip, sizeof etcd->local_ip);
    writer_free(&exchange.reply);
    return status;
}

static enum cairn_status log_in(struct etcd *etcd, struct error *error)
{
    json_t *reply = NULL;
    free(etcd->token);
    etcd->token = NULL;
    enum cairn_status status = ask(etcd, "auth/authenticate", etcd->login, &reply, error);
    const char *token = json_string_value(json_object_get(reply, "token"));
    if (status != CAIRN_OK && strstr(error->text, "authentication is not enabled")) {
        token = "";
        status = CAIRN_OK;
    }
    if (status == CAIRN_OK &&
        (!token || strlen(token) > TOKEN_BYTES_MAX || !text_is_printable(token)))
        status = FAIL(error, CAIRN_UNAVAILABLE, "its token is missing, malformed or too long");
    if (status == CAIRN_OK && !(etcd->token = strdup(token)))
        status = FAIL_NO_MEMORY(error);
    json_decref(reply);
    return status;
}

/* A token expires, and dies with the etcd that gave it. */
static enum cairn_status ask_as_user(struct etcd *etcd, const char *method, const json_t *request,
                                     json_t **reply, struct error *error)
{
    enum cairn_status status =
        etcd->login && !etcd->token ? CAIRN_DENIED : ask(etcd, method, request, reply, error);
    if (status != CAIRN_DENIED || !etcd->login)
        return status;
    status = log_in(etcd, error);
    return status == CAIRN_OK ? ask(etcd, method, request, reply, error) : status;
}

enum cairn_status etcd_call(struct etcd *etcd, const char *method, json_t *request, json_t **result,
                            struct error *error)
{
    json_t *reply = NULL;
    enum cairn_status status = request ? CAIRN_UNAVAILABLE : FAIL_NO_MEMORY(error);
    size_t without_gateway = 0;
    for (size_t tried = 0; status == CAIRN_UNAVAILABLE && tried < etcd->url->count; tried++) {
        status = ask_as_user(etcd, method, request, &reply, error);
        if (status != CAIRN_OK)
            error_prefix(error, "etcd at %s", host_and_port(etcd));
        if (status == CAIRN_TIMEOUT ||
            (status == CAIRN_UNSUPPORTED && ++without_gateway < etcd->url->count))
            status = CAIRN_UNAVAILABLE;
        if (status == CAIRN_UNAVAILABLE)
            etcd->host = (etcd->host + 1) % etcd->url->count;
    }
    if (result)
        *result = status == CAIRN_OK ? json_incref(reply) : NULL;
    json_decref(reply);
    json_decref(request);
    return status;
}

enum cairn_status etcd_await_event(struct etcd *etcd, json_t *watch, uint32_t timeout_ms)
{
    struct error ignored;
    struct http_exchange exchange = {.timeout_ms = timeout_ms, .awaited = "\"events\""};
    json_t *request = json_pack("{so}", "create_request", watch);
    enum cairn_status status = post(etcd, "watch", request, &exchange, &ignored);
    bool has_event = says(&exchange, exchange.awaited);
    json_decref(request);
    writer_free(&exchange.reply);
    return status == CAIRN_OK && !has_event ? CAIRN_UNAVAILABLE : status;
}
