package testenv

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/stretchr/testify/require"
)

var templateLocks = map[Kind]*sync.Mutex{MySQL: {}, MariaDB: {}}

// loadTemplate returns an initialized data directory of MySQL or MariaDB, for the caller to copy.
// Initialization takes seconds, so the result stays in the user's cache directory, under a hash
// of the server binary's identity and the command line.
func loadTemplate(t T, kind Kind, serverPath string) string {
	templateLocks[kind].Lock()
	defer templateLocks[kind].Unlock()

	command := []string{serverPath, "--no-defaults", "--initialize-insecure", "--innodb-redo-log-capacity=32M", "--innodb-doublewrite=OFF"}
	if kind == MariaDB {
		command = []string{find(t, string(kind), "mariadb-install-db", nil), "--no-defaults", "--innodb-log-file-size=32M",
			"--auth-root-authentication-method=normal", "--skip-test-db"}
	}
	binary, err := os.Stat(serverPath)
	require.NoError(t, err)
	hash := sha256.Sum256(fmt.Append(nil, command, binary.Size(), binary.ModTime().UnixNano()))
	cacheDirectory := createCacheDirectory(t)
	template := filepath.Join(cacheDirectory, fmt.Sprintf("%s-%x", kind, hash[:8]))
	if _, err := os.Stat(template); err == nil {
		return template
	}

	p := &Process{t: t, Dir: tempDir(t)}
	data := filepath.Join(p.Dir, "data")
	p.run(append(command, "--datadir="+data, "--tmpdir="+p.Dir)...)
	if kind == MySQL {
		require.NoError(t, os.Remove(filepath.Join(data, "auto.cnf"))) // the server's UUID
	}

	// The rename is atomic. It fails if another test process has stored the same template first.
	staging, err := os.MkdirTemp(cacheDirectory, "staging")
	require.NoError(t, err)
	copyData(t, staging, data)
	if err := os.Rename(staging, template); err != nil {
		require.NoError(t, os.RemoveAll(staging))
		require.DirExists(t, template, "renaming %s: %v", staging, err)
	}
	return template
}

var fallbackCache struct {
	sync.Mutex
	directory string
}

// createCacheDirectory returns idgen-testenv in the user's cache directory. If that cannot be
// created, it returns a directory that is removed at the end of the process.
func createCacheDirectory(t T) string {
	if root, err := os.UserCacheDir(); err == nil {
		directory := filepath.Join(root, "idgen-testenv")
		if os.MkdirAll(directory, 0o700) == nil {
			return directory
		}
	}
	fallbackCache.Lock()
	defer fallbackCache.Unlock()
	if fallbackCache.directory == "" {
		fallbackCache.directory = tempDir(shared{t})
	}
	return fallbackCache.directory
}
