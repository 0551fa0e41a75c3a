#include "config.h"

#include "cache/parking.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define PLACES 256

struct place {
	uint64_t ticket;
	uint64_t bytes;
	void *object;
	void (*destroy)(void *);
};

struct tfs_parking {
	uint64_t limit_bytes;
	size_t always_kept;
	pthread_mutex_t lock; /* guards the rest */
	uint64_t bytes;
	uint64_t last_ticket;
	size_t count;
	struct place places[PLACES]; /* oldest first */
};

struct tfs_parking *tfs_parking_new(uint64_t limit_bytes, size_t always_kept)
{
	struct tfs_parking *parking = calloc(1, sizeof(*parking));

	if (!parking)
		return NULL;
	parking->limit_bytes = limit_bytes;
	parking->always_kept = always_kept;
	pthread_mutex_init(&parking->lock, NULL);
	return parking;
}

void tfs_parking_free(struct tfs_parking *parking)
{
	if (!parking)
		return;
	pthread_mutex_destroy(&parking->lock);
	free(parking);
}

static struct place vacate(struct tfs_parking *parking, size_t index)
{
	struct place *places = parking->places, left = places[index];

	parking->bytes -= left.bytes;
	parking->count--;
	memmove(&places[index], &places[index + 1], (parking->count - index) * sizeof(*places));
	return left;
}

uint64_t tfs_park(struct tfs_parking *parking, void *object, uint64_t bytes,
		  void (*destroy)(void *))
{
	uint64_t ticket;

	pthread_mutex_lock(&parking->lock);
	ticket = ++parking->last_ticket;
	parking->places[parking->count++] = (struct place){ticket, bytes, object, destroy};
	parking->bytes += bytes;
	while (parking->count == PLACES ||
	       (parking->bytes > parking->limit_bytes && parking->count > parking->always_kept)) {
		struct place oldest = vacate(parking, 0);

		oldest.destroy(oldest.object);
	}
	pthread_mutex_unlock(&parking->lock);
	return ticket;
}

void *tfs_unpark(struct tfs_parking *parking, uint64_t ticket)
{
	void *object = NULL;

	pthread_mutex_lock(&parking->lock);
	for (size_t i = parking->count; !object && i-- > 0;)
		if (parking->places[i].ticket == ticket)
			object = vacate(parking, i).object;
	pthread_mutex_unlock(&parking->lock);
	return object;
}
