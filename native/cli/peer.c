/* The executable and the daemon check each other with the same code, which is Linux's alone. */
#ifdef __linux__
#include "../launch/peer.c"
#endif
