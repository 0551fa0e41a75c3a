/* The table of commands. */
#include "config.h"

#include "cli/arguments.h"

const struct command *const commands[] = {
	&mount_command,	  &umount_command, &ls_command,	  &show_command,  &cat_command,
	&extract_command, &check_command,  &diff_command, &index_command, &pack_command,
	&unpack_command,  &run_command,	   NULL,
};

const struct command *find_command(const char *word)
{
	for (size_t i = 0; commands[i]; i++)
		if (strcmp(word, commands[i]->name) == 0)
			return commands[i];
	return NULL;
}
