/* A preloaded libgemmd_blas.so looks for this symbol, and then never sends the daemon's work to a daemon. */
__attribute__((visibility("default"))) const char gemmd_daemon_process = 1;
