/* Moves a route's pins, each with the prefix that it covers. */
#ifndef CAIRN_CLIENT_COPY_PINS_H
#define CAIRN_CLIENT_COPY_PINS_H

#include "client/copy/item.h"

/* For a route with its inventory. It fails as item_copy() does. Repeating it brings the targets
 * up to date with new and renewed pins. */
enum cairn_status pins_move(struct copy_route *route, struct item_outcomes *outcomes);

#endif
