/* The routes of --http, and the limits on those who ask. */
#include "server/observe/http.h"

#include "base/clock.h"
#include "server/log.h"
#include "server/net/listeners.h"

#include <event2/bufferevent.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#define VISITS_MAX 64
#define HEADERS_BYTES_MAX (8 * KIB)
#define SWEEP_MS 100
#define HTTP_UNAUTHORIZED 401

/* A connection, which carries one request. libevent 2.1 neither counts them nor limits their whole
 * time, so we keep a reference to each one's stream. */
struct http_visit {
    struct bufferevent *stream; /* NULL: the place is free */
    uint64_t deadline_ns;
};

struct http {
    struct health *health;
    struct loop *loop;
    uint32_t stall_ms;
    bool needs_token; /* for /metrics */
    struct evhttp *server;
    struct listener sockets;
    struct evconnlistener *acceptors[ENDPOINTS_MAX]; /* owned by `server` */
    struct event *sweep;
    struct http_visit visits[VISITS_MAX];
};

static void answer(struct evhttp_request *request, int code, const char *text)
{
    evhttp_add_header(evhttp_request_get_output_headers(request), "Connection", "close");
    struct evbuffer *body = evhttp_request_get_output_buffer(request);
    if (text)
        evbuffer_add_printf(body, "%s\n", text);
    if (evhttp_request_get_command(request) == EVHTTP_REQ_HEAD)
        evbuffer_drain(body, evbuffer_get_length(body));
    evhttp_send_reply(request, code, NULL, NULL);
}

static bool presents(struct evhttp_request *request, const struct credential *token)
{
    static const char SCHEME[] = "Bearer ";
    const char *header =
        evhttp_find_header(evhttp_request_get_input_headers(request), "Authorization");
    if (!header || strncasecmp(header, SCHEME, strlen(SCHEME)) != 0)
        return false;
    const char *text = header + strlen(SCHEME);
    struct credential given;
    return credential_from_text(&given, text, strlen(text), &(struct error){{0}}) == CAIRN_OK &&
           credentials_are_equal(&given, token);
}

/* Answers a request that may not have the metrics. */
static bool refuse_without_token(struct health *health, struct evhttp_request *request)
{
    struct credential token = health_token(health);
    if (token.id == 0) {
        answer(request, HTTP_SERVUNAVAIL, "starting");
        return true;
    }
    if (presents(request, &token))
        return false;
    evhttp_add_header(evhttp_request_get_output_headers(request), "WWW-Authenticate", "Bearer");
    answer(request, HTTP_UNAUTHORIZED,
           "The metrics need the bearer token of --metrics-token-file.");
    return true;
}

static void serve_metrics(const struct http *http, struct evhttp_request *request)
{
    struct health *health = http->health;
    if (http->needs_token && refuse_without_token(health, request))
        return;
    struct figures figures;
    struct tenant_figures tenants = {0};
    bool has_figures = health_fetch_all(health, &figures, http->needs_token ? &tenants : NULL);
    struct metrics_page page = {.out = evhttp_request_get_output_buffer(request)};
    metrics_write(&page, has_figures ? &figures : NULL,
                  has_figures && health_phase(health) == PHASE_READY, health->started_at_s);
    if (has_figures && http->needs_token)
        tenant_metrics_write(&page, &tenants);
    tenant_figures_free(&tenants);
    if (!page.failed) {
        evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
                          "text/plain; version=0.0.4; charset=utf-8");
        answer(request, HTTP_OK, NULL);
    } else {
        evbuffer_drain(page.out, evbuffer_get_length(page.out));
        answer(request, HTTP_INTERNAL, "out of memory");
    }
}

static void serve_readiness(struct health *health, struct evhttp_request *request)
{
    enum server_phase phase = health_phase(health);
    if (phase != PHASE_READY)
        answer(request, HTTP_SERVUNAVAIL, phase == PHASE_STARTING ? "starting" : "stopping");
    else if (!health_fetch(health, &(struct figures){0}))
        answer(request, HTTP_SERVUNAVAIL, "unresponsive");
    else
        answer(request, HTTP_OK, "ready");
}

static void on_request(struct evhttp_request *request, void *argument)
{
    struct http *http = argument;
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    if (path && strcmp(path, "/metrics") == 0)
        serve_metrics(http, request);
    else if (path && strcmp(path, "/readyz") == 0)
        serve_readiness(http->health, request);
    else if (path && strcmp(path, "/healthz") == 0)
        answer(request, HTTP_OK, "ok");
    else
        answer(request, HTTP_NOTFOUND, "The routes are /metrics, /healthz and /readyz.");
}

/* libevent takes its callbacks off a stream that it is done with. */
static bool is_over(const struct http_visit *visit)
{
    bufferevent_event_cb on_event = NULL;
    if (visit->stream)
        bufferevent_getcb(visit->stream, NULL, NULL, &on_event, NULL);
    return !on_event;
}

static void end_visit(struct http_visit *visit)
{
    if (!is_over(visit))
        bufferevent_trigger_event(visit->stream, BEV_EVENT_READING | BEV_EVENT_EOF, 0);
    if (visit->stream)
        bufferevent_decref(visit->stream);
    visit->stream = NULL;
}

static void set_accepting(struct http *http, bool accepts)
{
    for (size_t i = 0; i < http->sockets.socket_count; i++)
        (accepts ? evconnlistener_enable : evconnlistener_disable)(http->acceptors[i]);
}

static void on_sweep(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct http *http = argument;
    bool any_left = false;
    for (struct http_visit *visit = http->visits; visit < http->visits + VISITS_MAX; visit++) {
        if (is_over(visit) || monotonic_ns() > visit->deadline_ns)
            end_visit(visit);
        any_left |= visit->stream != NULL;
    }
    set_accepting(http, true);
    if (any_left)
        event_add_ms(http->sweep, SWEEP_MS);
}

/* When all places are taken the oldest gives way, so idle connections cannot keep a probe out. */
static struct http_visit *free_a_slot(struct http *http)
{
    struct http_visit *place = http->visits;
    for (struct http_visit *visit = place; visit < http->visits + VISITS_MAX && !is_over(place);
         visit++)
        place = is_over(visit) || visit->deadline_ns < place->deadline_ns ? visit : place;
    end_visit(place);
    return place;
}

static struct bufferevent *on_connect(struct event_base *base, void *argument)
{
    struct http *http = argument;
    struct http_visit *visit = free_a_slot(http);
    /* One a turn of the loop, which is when libevent closes the sockets that were given up. */
    set_accepting(http, false);
    event_add_ms(http->sweep, 0);
    visit->stream = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    if (!visit->stream)
        return NULL;
    bufferevent_incref(visit->stream);
    bufferevent_setwatermark(visit->stream, EV_READ, 0, 2 * HEADERS_BYTES_MAX);
    visit->deadline_ns = monotonic_ns() + http->stall_ms * NS_PER_MS;
    return visit->stream;
}

static void resume_accepting(evutil_socket_t fd, short what, void *acceptor)
{
    (void)fd, (void)what;
    evconnlistener_enable(acceptor);
}

/* Without a pause, a lack of descriptors would spin the loop. */
static void on_accept_failed(struct evconnlistener *acceptor, void *unused)
{
    (void)unused;
    log_warning("accept for --http: %m");
    struct timeval pause = timeval_from_ms(SWEEP_MS);
    if (event_base_once(evconnlistener_get_base(acceptor), -1, EV_TIMEOUT, resume_accepting,
                        acceptor, &pause) == 0)
        evconnlistener_disable(acceptor);
}

static enum cairn_status start_accepting(struct http *http, struct error *error)
{
    for (size_t i = 0; i < http->sockets.socket_count; i++) {
        struct evconnlistener *acceptor =
            evconnlistener_new(http->loop->base, NULL, NULL, LEV_OPT_CLOSE_ON_EXEC, SOMAXCONN,
                               http->sockets.sockets[i]);
        if (!acceptor)
            return FAIL(error, CAIRN_SYSTEM_ERROR, "%m");
        if (!evhttp_bind_listener(http->server, acceptor)) {
            evconnlistener_free(acceptor);
            return FAIL_NO_MEMORY(error);
        }
        evconnlistener_set_error_cb(acceptor, on_accept_failed);
        http->acceptors[i] = acceptor;
    }
    return CAIRN_OK;
}

static const char *host_and_port(const struct address *address)
{
    return address->text + strlen("tcp://");
}

enum cairn_status http_open(struct loop *loop, struct health *health, const struct options *options,
                            struct http **opened, struct error *error)
{
    struct http *http = *opened = malloc(sizeof *http);
    if (!http)
        return FAIL_NO_MEMORY(error);
    const struct address *address = &options->http;
    *http = (struct http){.health = health,
                          .loop = loop,
                          .stall_ms = options->stall_ms,
                          .needs_token = options->metrics_token_path != NULL,
                          .server = evhttp_new(loop->base),
                          .sockets.address = *address,
                          .sweep = evtimer_new(loop->base, on_sweep, http)};
    if (!http->server || !http->sweep)
        return FAIL_NO_MEMORY(error);
    evhttp_set_allowed_methods(http->server, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(http->server, HEADERS_BYTES_MAX);
    evhttp_set_max_body_size(http->server, 0);
    evhttp_set_default_content_type(http->server, "text/plain; charset=utf-8");
    evhttp_set_bevcb(http->server, on_connect, http);
    evhttp_set_gencb(http->server, on_request, http);
    enum cairn_status status = listener_bind(&http->sockets, true, error);
    if (status == CAIRN_OK)
        status = start_accepting(http, error);
    if (status == CAIRN_OK)
        log_info("listening on http://%s", host_and_port(&http->sockets.address));
    else
        error_prefix(error, "listen on http://%s", host_and_port(address));
    return status;
}

void http_close(struct http *http)
{
    if (!http)
        return;
    for (size_t i = 0; i < VISITS_MAX; i++)
        end_visit(&http->visits[i]);
    if (http->server)
        evhttp_free(http->server);
    event_drop(&http->sweep);
    for (size_t i = 0; i < http->sockets.socket_count; i++)
        close(http->sockets.sockets[i]);
    free(http);
}
