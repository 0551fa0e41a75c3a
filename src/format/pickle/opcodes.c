#include "config.h"

#include "format/pickle/opcodes.h"

const struct tfs_opcode tfs_opcodes[256] = {
	[0x80] = {TFS_OP_PROTOCOL, .operand_bytes = 1}, /* PROTO */
	[0x95] = {TFS_OP_NOTHING, .operand_bytes = 8},	/* FRAME */
	['.'] = {TFS_OP_STOP, .uses_top = true},	/* STOP */
	['('] = {.action = TFS_OP_MARK},		/* MARK */
	['0'] = {.action = TFS_OP_POP},			/* POP */
	['1'] = {TFS_OP_NOTHING, .to_mark = true},	/* POP_MARK */
	['2'] = {TFS_OP_DUPLICATE, .uses_top = true},	/* DUP */

	['q'] = {TFS_OP_PUT, .operand_bytes = 1, .uses_top = true}, /* BINPUT */
	['r'] = {TFS_OP_PUT, .operand_bytes = 4, .uses_top = true}, /* LONG_BINPUT */
	[0x94] = {TFS_OP_PUT, .uses_top = true},		    /* MEMOIZE */
	['h'] = {TFS_OP_GET, .operand_bytes = 1},		    /* BINGET */
	['j'] = {TFS_OP_GET, .operand_bytes = 4},		    /* LONG_BINGET */

	['N'] = {TFS_OP_UNSIGNED, .kind = TFS_PY_NONE},			       /* NONE */
	[0x89] = {TFS_OP_UNSIGNED, .kind = TFS_PY_BOOL},		       /* NEWFALSE */
	[0x88] = {.action = TFS_OP_TRUE},				       /* NEWTRUE */
	['K'] = {TFS_OP_UNSIGNED, .kind = TFS_PY_INT, .operand_bytes = 1},     /* BININT1 */
	['M'] = {TFS_OP_UNSIGNED, .kind = TFS_PY_INT, .operand_bytes = 2},     /* BININT2 */
	['J'] = {TFS_OP_SIGNED, .operand_bytes = 4},			       /* BININT */
	['I'] = {.action = TFS_OP_DECIMAL},				       /* INT */
	['L'] = {.action = TFS_OP_DECIMAL},				       /* LONG */
	[0x8a] = {TFS_OP_COUNTED, .kind = TFS_PY_BIG_INT, .operand_bytes = 1}, /* LONG1 */
	[0x8b] = {TFS_OP_COUNTED, .kind = TFS_PY_BIG_INT, .operand_bytes = 4}, /* LONG4 */
	['G'] = {TFS_OP_FLOAT, .operand_bytes = 8},			       /* BINFLOAT */

	['U'] = {TFS_OP_COUNTED, .kind = TFS_PY_STRING, .operand_bytes = 1},  /* SHORT_BINSTRING */
	['T'] = {TFS_OP_COUNTED, .kind = TFS_PY_STRING, .operand_bytes = 4},  /* BINSTRING */
	[0x8c] = {TFS_OP_COUNTED, .kind = TFS_PY_STRING, .operand_bytes = 1}, /* SHORT_BINUNICODE */
	['X'] = {TFS_OP_COUNTED, .kind = TFS_PY_STRING, .operand_bytes = 4},  /* BINUNICODE */
	[0x8d] = {TFS_OP_COUNTED, .kind = TFS_PY_STRING, .operand_bytes = 8}, /* BINUNICODE8 */
	['C'] = {TFS_OP_COUNTED, .kind = TFS_PY_BYTES, .operand_bytes = 1},   /* SHORT_BINBYTES */
	['B'] = {TFS_OP_COUNTED, .kind = TFS_PY_BYTES, .operand_bytes = 4},   /* BINBYTES */
	[0x8e] = {TFS_OP_COUNTED, .kind = TFS_PY_BYTES, .operand_bytes = 8},  /* BINBYTES8 */
	[0x96] = {TFS_OP_COUNTED, .kind = TFS_PY_BYTES, .operand_bytes = 8},  /* BYTEARRAY8 */

	[')'] = {TFS_OP_CONTAINER, .kind = TFS_PY_TUPLE},			  /* EMPTY_TUPLE */
	[0x85] = {TFS_OP_CONTAINER, .kind = TFS_PY_TUPLE, .takes = 1},		  /* TUPLE1 */
	[0x86] = {TFS_OP_CONTAINER, .kind = TFS_PY_TUPLE, .takes = 2},		  /* TUPLE2 */
	[0x87] = {TFS_OP_CONTAINER, .kind = TFS_PY_TUPLE, .takes = 3},		  /* TUPLE3 */
	['t'] = {TFS_OP_CONTAINER, .kind = TFS_PY_TUPLE, .to_mark = true},	  /* TUPLE */
	[']'] = {TFS_OP_CONTAINER, .kind = TFS_PY_LIST},			  /* EMPTY_LIST */
	['l'] = {TFS_OP_CONTAINER, .kind = TFS_PY_LIST, .to_mark = true},	  /* LIST */
	[0x8f] = {TFS_OP_CONTAINER, .kind = TFS_PY_LIST},			  /* EMPTY_SET */
	[0x91] = {TFS_OP_CONTAINER, .kind = TFS_PY_LIST, .to_mark = true},	  /* FROZENSET */
	['}'] = {TFS_OP_CONTAINER, .kind = TFS_PY_DICT},			  /* EMPTY_DICT */
	['d'] = {TFS_OP_CONTAINER, .kind = TFS_PY_DICT, .to_mark = true},	  /* DICT */
	['a'] = {TFS_OP_FILL, .kind = TFS_PY_LIST, .takes = 1, .uses_top = true}, /* APPEND */
	['e'] = {TFS_OP_FILL, .kind = TFS_PY_LIST, .to_mark = true, .uses_top = true}, /* APPENDS */
	[0x90] = {TFS_OP_FILL, .kind = TFS_PY_LIST, .to_mark = true,
		  .uses_top = true},						  /* ADDITEMS */
	['s'] = {TFS_OP_FILL, .kind = TFS_PY_DICT, .takes = 2, .uses_top = true}, /* SETITEM */
	['u'] = {TFS_OP_FILL, .kind = TFS_PY_DICT, .to_mark = true,
		 .uses_top = true}, /* SETITEMS */

	['c'] = {.action = TFS_OP_GLOBAL},		      /* GLOBAL */
	[0x93] = {TFS_OP_STACK_GLOBAL, .takes = 2},	      /* STACK_GLOBAL */
	[0x82] = {TFS_OP_EXTENSION, .operand_bytes = 1},      /* EXT1 */
	[0x83] = {TFS_OP_EXTENSION, .operand_bytes = 2},      /* EXT2 */
	[0x84] = {TFS_OP_EXTENSION, .operand_bytes = 4},      /* EXT4 */
	['R'] = {TFS_OP_CALL, .takes = 2},		      /* REDUCE */
	[0x81] = {TFS_OP_CALL, .takes = 2},		      /* NEWOBJ */
	[0x92] = {TFS_OP_CALL, .takes = 3},		      /* NEWOBJ_EX */
	['o'] = {TFS_OP_INSTANCE, .to_mark = true},	      /* OBJ */
	['b'] = {TFS_OP_BUILD, .takes = 1, .uses_top = true}, /* BUILD */
	['Q'] = {TFS_OP_PERSISTENT, .takes = 1},	      /* BINPERSID */

	/* Only in protocol 0. */
	['p'] = {TFS_OP_PUT, .decimal_operand = true, .uses_top = true}, /* PUT */
	['g'] = {TFS_OP_GET, .decimal_operand = true},			 /* GET */
	['F'] = {.action = TFS_OP_DECIMAL_FLOAT},			 /* FLOAT */
	['V'] = {.action = TFS_OP_ESCAPED},				 /* UNICODE */

	['S'] = {.action = TFS_OP_UNSUPPORTED},	 /* STRING: Python 2 in protocol 0 */
	['i'] = {.action = TFS_OP_UNSUPPORTED},	 /* INST: likewise */
	['P'] = {.action = TFS_OP_UNSUPPORTED},	 /* PERSID: torch cannot load it either */
	[0x97] = {.action = TFS_OP_UNSUPPORTED}, /* NEXT_BUFFER: data outside the pickle */
	[0x98] = {.action = TFS_OP_UNSUPPORTED}, /* READONLY_BUFFER: likewise */
};
