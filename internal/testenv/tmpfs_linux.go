package testenv

import (
	"os"
	"syscall"
)

// findTempRoot returns /dev/shm if TMPDIR is unset and /dev/shm has enough free space, and otherwise
// "", which selects the default. MySQL and MariaDB call fsync for each DDL statement, whatever their settings.
func findTempRoot() string {
	const tmpfs, minFreeBytes = "/dev/shm", 4 << 30
	var stats syscall.Statfs_t
	if os.Getenv("TMPDIR") != "" || syscall.Statfs(tmpfs, &stats) != nil || stats.Bavail*uint64(stats.Bsize) < minFreeBytes {
		return ""
	}
	return tmpfs
}
