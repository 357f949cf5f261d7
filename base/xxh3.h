/* xxHash, through the entry points that pick vector code at run time where there are any. */
#ifndef CAIRN_BASE_XXH3_H
#define CAIRN_BASE_XXH3_H

#ifdef CAIRN_HAVE_XXH_DISPATCH
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif

#endif
