package testenv

import (
	"database/sql"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"
)

const pgBouncerConfig = `[databases]
* = host=127.0.0.1 port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = trust
auth_file = users.txt
pool_mode = transaction
default_pool_size = %d
max_client_conn = 500
ignore_startup_parameters = extra_float_digits
`

// StartPgBouncer returns database behind a PgBouncer in transaction mode. Each pair of a database and a
// user gets poolSize server connections. The users are database's own and extraUsers.
func StartPgBouncer(t T, database Database, poolSize int, extraUsers ...string) Database {
	t.Helper()
	program, port := find(t, "PgBouncer", "pgbouncer", nil), reservePort(t)
	p := &Process{t: t, Addr: address(port), Dir: tempDir(t), asNobody: true, command: []string{program, "pgbouncer.ini"}}
	_, serverPort, err := net.SplitHostPort(database.Addr)
	require.NoError(t, err)
	var users []byte
	for _, user := range append(extraUsers, database.getUser()) {
		users = fmt.Appendf(users, "%q \"\"\n", user)
	}
	require.NoError(t, os.WriteFile(filepath.Join(p.Dir, "users.txt"), users, 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(p.Dir, "pgbouncer.ini"), fmt.Appendf(nil, pgBouncerConfig, serverPort, port, poolSize), 0o600))

	pooled := database.At(p.Addr)
	pooled.IsPooled = true
	p.ready = func() error {
		pool, err := sql.Open("pgx", pooled.DSN())
		if err != nil {
			return err
		}
		return errors.Join(pool.Ping(), pool.Close())
	}
	p.launch()
	return pooled
}
