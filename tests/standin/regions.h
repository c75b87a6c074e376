// The stand-in's allocations. Each starts as NaN in every float format, costs nothing until it is written, and lies
// between unmapped guards. A card's can be touched only while they are exposed.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PINNED = -1 }; // as an owner, where others are cards

void *region_allocate(int owner, size_t bytes);
bool region_release(int owner, void *memory); // false if it is not one of the owner's
bool region_holds(int owner, const void *memory, size_t bytes);
uint64_t regions_total(int owner);

void regions_expose(int card);
// False if something wrote just outside one, in the padding that the guards cannot cover.
bool regions_hide(int card);
