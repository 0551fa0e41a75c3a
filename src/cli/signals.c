/* Lets a command clean up before the process dies of a signal. */
#include "config.h"

#include <signal.h>

#include "cli/cli.h"

static atomic_int caught_signal;

static void on_signal(int number)
{
	caught_signal = number;
}

void catch_signals(void)
{
	static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
	struct sigaction catching = {.sa_handler = on_signal, .sa_flags = (int)SA_RESETHAND},
			 before;

	for (size_t i = 0; i < TFS_COUNT(numbers); i++)
		if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
			sigaction(numbers[i], &catching, NULL);
}

bool was_signalled(void)
{
	return caught_signal != 0;
}

void raise_caught_signal(void)
{
	if (caught_signal)
		raise(caught_signal);
}
