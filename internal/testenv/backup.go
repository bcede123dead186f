package testenv

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/stretchr/testify/require"
)

// Backup is a copy of a server's data directory.
type Backup struct {
	kind Kind
	dir  string
}

// Backup stops the server cleanly, copies its files and starts it again.
func (s *SQL) Backup(t T) Backup {
	t.Helper()
	backup := Backup{s.Kind, filepath.Join(tempDir(t), "data")}
	s.Stop()
	copyData(t, backup.dir, s.data())
	s.Start()
	return backup
}

// Restore kills the server if it runs, and starts it on the files of the backup.
func (s *SQL) Restore(t T, backup Backup) {
	t.Helper()
	s.Kill()
	require.NoError(t, os.RemoveAll(s.data()))
	copyData(t, s.data(), backup.dir)
	s.Start()
}

// StartFrom starts a new server on the files of the backup.
func StartFrom(t T, backup Backup) *SQL {
	t.Helper()
	s := newSQL(t, backup.kind, nil)
	copyData(t, s.data(), backup.dir)
	s.launch()
	return s
}

func copyData(t T, to, from string) {
	require.NoError(t, os.CopyFS(to, os.DirFS(from)))
	require.NoError(t, os.Chmod(to, 0o700)) // PostgreSQL insists
}

// Dump returns the SQL that the product's own dump program writes for the database.
func (d Database) Dump(t T) []byte {
	t.Helper()
	var dump *exec.Cmd
	switch d.Kind {
	case MySQL:
		dump = d.client(find(t, "MySQL's client", "mysqldump", fromMySQL), "--single-transaction")
	case MariaDB:
		dump = d.client(find(t, "MariaDB's client", "mariadb-dump", nil), "--single-transaction")
	default:
		dump = d.client(find(t, "PostgreSQL's client", "pg_dump", nil), "--clean", "--if-exists")
	}
	return output(t, dump)
}

// Load runs a dump against the database, which replaces the tables that it holds.
func (d Database) Load(t T, dump []byte) {
	t.Helper()
	var load *exec.Cmd
	switch d.Kind {
	case MySQL:
		load = d.client(find(t, "MySQL's client", "mysql", fromMySQL))
	case MariaDB:
		load = d.client(find(t, "MariaDB's client", "mariadb", nil))
	default:
		load = d.client(find(t, "PostgreSQL's client", "psql", nil), "--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1")
	}
	load.Stdin = bytes.NewReader(dump)
	output(t, load)
}

func (d Database) client(program string, args ...string) *exec.Cmd {
	if d.Kind == Postgres {
		return exec.Command(program, append(args, "--dbname="+d.DSN())...)
	}
	host, port, _ := net.SplitHostPort(d.Addr)
	connect := []string{"--no-defaults", "--protocol=tcp", "--host=" + host, "--port=" + port, "--user=root"}
	return exec.Command(program, append(append(connect, args...), d.Name)...)
}

func output(t T, cmd *exec.Cmd) []byte {
	t.Helper()
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	require.NoError(t, err, fmt.Sprint(cmd, ": ", &complaints))
	return out
}
