#include "config.h"

#include "../support/support.h"

void add_tests(TCase *tests)
{
	(void)tests;
}
