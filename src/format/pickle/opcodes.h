/* What each opcode of a pickle reads, takes from the stack and does. */
#ifndef TFS_FORMAT_PICKLE_OPCODES_H
#define TFS_FORMAT_PICKLE_OPCODES_H

#include "format/pickle/pickle.h"

enum tfs_action {
	TFS_OP_UNKNOWN,
	TFS_OP_UNSUPPORTED,
	TFS_OP_NOTHING,
	TFS_OP_PROTOCOL,
	TFS_OP_STOP,
	TFS_OP_MARK,
	TFS_OP_POP,
	TFS_OP_DUPLICATE,
	TFS_OP_PUT, /* into the memo: at the operand, or without one at the next free index */
	TFS_OP_GET,
	TFS_OP_CONTAINER,
	TFS_OP_FILL,
	TFS_OP_STACK_GLOBAL,
	TFS_OP_CALL,
	TFS_OP_INSTANCE,
	TFS_OP_BUILD,
	TFS_OP_PERSISTENT,
	/* These make a value from the input alone. */
	TFS_OP_UNSIGNED,
	TFS_OP_SIGNED,
	TFS_OP_TRUE,
	TFS_OP_FLOAT,
	TFS_OP_COUNTED, /* the operand is the number of bytes that follow */
	TFS_OP_DECIMAL,
	TFS_OP_DECIMAL_FLOAT,
	TFS_OP_ESCAPED, /* a line of Latin-1, with \uXXXX and \UXXXXXXXX for other characters */
	TFS_OP_GLOBAL,
	TFS_OP_EXTENSION,
};

struct tfs_opcode {
	enum tfs_action action;
	enum tfs_py_kind kind; /* of what it makes or fills, where the action leaves that open */
	uint8_t operand_bytes; /* a little-endian integer after the opcode */
	bool decimal_operand;  /* or a line of digits */
	uint8_t takes;	       /* values from the stack */
	bool to_mark;	       /* it takes the last mark and all values above */
	bool uses_top;	       /* it needs one more value, which stays */
};

extern const struct tfs_opcode tfs_opcodes[256];

#endif
