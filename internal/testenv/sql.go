package testenv

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/glebarez/sqlite"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
)

// Kind is a database product.
type Kind string

// The products that idgen supports.
const (
	SQLite   Kind = "SQLite"
	MySQL    Kind = "MySQL"
	MariaDB  Kind = "MariaDB"
	Postgres Kind = "PostgreSQL"
)

// Lists of products.
var (
	Servers = []Kind{MySQL, MariaDB, Postgres}
	All     = []Kind{SQLite, MySQL, MariaDB, Postgres}
)

const binaryLog = "--log-bin=binlog"

// SQL is a real database server.
type SQL struct {
	*Process
	Kind  Kind
	Admin *sql.DB
}

var serial atomic.Int64

// StartSQL starts a server that does not wait for its disk, so that a crash loses commits.
func StartSQL(t T, kind Kind, args ...string) *SQL {
	t.Helper()
	s := newSQL(t, kind, args)
	if kind == Postgres {
		s.run(find(t, string(kind), "initdb", nil), "-D", "data", "-U", "root", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
	} else {
		copyData(t, s.data(), loadTemplate(t, kind, s.command[0]))
	}
	s.launch()
	return s
}

func newSQL(t T, kind Kind, args []string) *SQL {
	t.Helper()
	port := reservePort(t)
	p := &Process{t: t, Addr: address(port), postgres: kind == Postgres, asNobody: kind == Postgres}
	switch kind {
	case MySQL:
		p.command = []string{find(t, string(kind), "mysqld", fromMySQL),
			"--no-defaults", "--mysqlx=OFF", "--innodb-redo-log-capacity=32M", "--innodb-log-writer-threads=OFF"}
	case MariaDB:
		p.command = []string{find(t, string(kind), "mariadbd", nil), "--no-defaults", "--innodb-log-file-size=32M", "--character-set-server=utf8mb4"}
	default:
		p.command = []string{find(t, string(kind), "postgres", nil), "-D", "data", "-h", "127.0.0.1", "-k", "", "-p", fmt.Sprint(port),
			"-c", "fsync=off", "-c", "synchronous_commit=off", "-c", "max_connections=400"}
	}
	p.Dir = tempDir(t)
	if kind != Postgres {
		p.command = append(p.command, "--datadir="+filepath.Join(p.Dir, "data"), "--socket="+filepath.Join(p.Dir, "socket"), "--tmpdir="+p.Dir,
			"--bind-address=127.0.0.1", fmt.Sprint("--port=", port), fmt.Sprint("--server-id=", port), "--user=root",
			"--performance-schema=OFF", "--max-connections=500", "--max-connect-errors=1000000", "--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=OFF", "--sync-binlog=0",
			"--innodb-spin-wait-delay=0")
	}
	if kind == MySQL && !slices.Contains(args, binaryLog) {
		p.command = append(p.command, "--skip-log-bin")
	}
	if kind == MariaDB {
		p.command = append(p.command, strings.Fields(os.Getenv("IDGEN_MARIADB_OPTIONS"))...)
	}
	p.command = append(p.command, args...)
	s := &SQL{Process: p, Kind: kind}
	driver, system := "mysql", "mysql"
	if kind == Postgres {
		driver, system = "pgx", "postgres"
	}
	var err error
	s.Admin, err = sql.Open(driver, Database{Kind: kind, Addr: p.Addr, Name: system}.DSN())
	require.NoError(t, err)
	s.Admin.SetMaxIdleConns(0)
	t.Cleanup(func() { _ = s.Admin.Close() })
	p.ready = s.Admin.Ping
	return s
}

// fromMySQL tells MySQL's programs from those that MariaDB installs under the same names.
func fromMySQL(version string) bool { return version != "" && !strings.Contains(version, "MariaDB") }

func (s *SQL) data() string { return filepath.Join(s.Dir, "data") }

func (s *SQL) tryExec(statement string) error {
	_, err := s.Admin.Exec(statement)
	return err
}

// Exec runs statements that must work, as the administrator.
func (s *SQL) Exec(t T, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		require.NoError(t, s.tryExec(statement), statement)
	}
}

// StridedOptions returns the options with which a MySQL server's AUTO_INCREMENT gives offset, offset+3 and so on.
func StridedOptions(offset int) []string {
	return []string{"--auto-increment-increment=3", fmt.Sprint("--auto-increment-offset=", offset)}
}

// StartStrided starts three MySQL servers whose AUTO_INCREMENT gives 1, 4, 7 / 2, 5, 8 / 3, 6, 9,
// and opens a new database on each.
func StartStrided(t T) (dbs []*gorm.DB, servers []*Process) {
	for offset := 1; offset <= 3; offset++ {
		server := StartSQL(t, MySQL, StridedOptions(offset)...)
		dbs, servers = append(dbs, server.NewDatabase(t).Open(t)), append(servers, server.Process)
	}
	return dbs, servers
}

// OpenStrided is StartStrided on shared servers.
func OpenStrided(t T) (dbs []*gorm.DB) {
	for offset := 1; offset <= 3; offset++ {
		dbs = append(dbs, Shared(t, MySQL, StridedOptions(offset)...).NewDatabase(t).Open(t))
	}
	return dbs
}

type sharedServer struct {
	sync.Mutex
	server *SQL
}

// sharedServers maps a kind and its arguments to a *sharedServer.
var sharedServers sync.Map

// Shared returns the server with these arguments that the tests of this process share. They run
// in parallel, so a test that stops a server or changes a global setting needs StartSQL instead.
func Shared(t T, kind Kind, args ...string) *SQL {
	t.Helper()
	value, _ := sharedServers.LoadOrStore(fmt.Sprint(kind, args), new(sharedServer))
	entry := value.(*sharedServer)
	entry.Lock()
	defer entry.Unlock()
	if entry.server == nil {
		server := StartSQL(shared{t}, kind, args...)
		server.Admin.SetMaxIdleConns(maxParallelTests) // it is never restarted
		server.waitForUptime(t)
		entry.server = server
	}
	return entry.server
}

// waitForUptime waits until MySQL or MariaDB reports an Uptime above 0. Before that, idgen delays
// its first request by up to a second, and a client with several primaries skips the server.
func (s *SQL) waitForUptime(t T) {
	if s.Kind == Postgres {
		return
	}
	WaitUntil(t, "an Uptime above 0", func() error {
		var name string
		var seconds int
		err := s.Admin.QueryRow("SHOW GLOBAL STATUS LIKE 'Uptime'").Scan(&name, &seconds)
		if err == nil && seconds == 0 {
			return errors.New("the server's Uptime is 0")
		}
		return err
	})
}

// Database is where to connect to. For SQLite, Name is a path.
type Database struct {
	Kind             Kind
	Addr, Name, User string
	// IsPooled says that Addr is a PgBouncer, behind which pgx must not keep prepared statements.
	IsPooled bool
}

func (d Database) getUser() string { return cmp.Or(d.User, "root") }

// NewDatabase creates an empty database on the shared server, or in a file, until the end of the test.
func NewDatabase(t T, kind Kind) Database {
	t.Helper()
	if kind == SQLite {
		return Database{Kind: kind, Name: filepath.Join(tempDir(t), "test.db")}
	}
	server := Shared(t, kind)
	d := server.NewDatabase(t)
	t.Cleanup(func() { server.dropDatabase(d.Name) })
	return d
}

// dropDatabase keeps a shared server small. A database takes 8 MB on PostgreSQL, and idgen's read of
// an InnoDB table id scans all tables of the server. It ignores errors, such as a lock wait timeout.
func (s *SQL) dropDatabase(name string) {
	if s.Kind == Postgres {
		_ = s.tryExec("DROP DATABASE " + name + " WITH (FORCE)")
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second) // an open transaction blocks the statement
	defer cancel()
	_, _ = s.Admin.ExecContext(ctx, "DROP DATABASE "+name)
}

// NewDatabase creates an empty database.
func (s *SQL) NewDatabase(t T) Database {
	t.Helper()
	name := fmt.Sprint("test", serial.Add(1))
	statement := "CREATE DATABASE " + name
	// FILE_COPY takes half of the default's CPU time. PostgreSQL before 15 rejects the option.
	if s.Kind != Postgres || s.tryExec(statement+" STRATEGY FILE_COPY") != nil {
		s.Exec(t, statement)
	}
	return Database{Kind: s.Kind, Addr: s.Addr, Name: name}
}

// At returns the same database at another address.
func (d Database) At(addr string) Database {
	d.Addr = addr
	return d
}

// DSN returns the driver's connection string.
func (d Database) DSN() string {
	d.User = d.getUser()
	if d.IsPooled {
		return fmt.Sprintf("postgres://%s@%s/%s?sslmode=disable&default_query_exec_mode=simple_protocol", d.User, d.Addr, d.Name)
	}
	switch d.Kind {
	case SQLite:
		return d.Name + "?_pragma=busy_timeout(20000)&_pragma=synchronous(off)&_pragma=journal_mode(wal)"
	case Postgres:
		return fmt.Sprintf("postgres://%s@%s/%s?sslmode=disable", d.User, d.Addr, d.Name)
	}
	return fmt.Sprintf("%s@tcp(%s)/%s?parseTime=true", d.User, d.Addr, d.Name)
}

// Dialector returns a new dialector.
func (d Database) Dialector() gorm.Dialector {
	switch d.Kind {
	case SQLite:
		return sqlite.Open(d.DSN())
	case Postgres:
		return postgres.Open(d.DSN())
	}
	return mysql.Open(d.DSN())
}

// Over returns a dialector that is given a ready pool.
func (d Database) Over(pool gorm.ConnPool) gorm.Dialector {
	switch d.Kind {
	case SQLite:
		return &sqlite.Dialector{Conn: pool}
	case Postgres:
		return postgres.New(postgres.Config{Conn: pool})
	}
	return mysql.New(mysql.Config{Conn: pool})
}

// Open connects until the end of the test. At most one config may be given.
func (d Database) Open(t T, config ...gorm.Config) *gorm.DB {
	t.Helper()
	return Open(t, d.Dialector(), config...)
}

// Open is Database.Open for any dialector.
func Open(t T, dialector gorm.Dialector, config ...gorm.Config) *gorm.DB {
	t.Helper()
	settings := append(config, gorm.Config{})[0]
	settings.Logger = logger.Discard
	db, err := gorm.Open(dialector, &settings)
	require.NoError(t, err)
	if pool, err := db.DB(); !errors.Is(err, gorm.ErrInvalidDB) {
		t.Cleanup(func() { _ = pool.Close() })
	}
	return db
}

// Pool returns the pool of db.
func Pool(t T, db *gorm.DB) *sql.DB {
	pool, err := db.DB()
	require.NoError(t, err)
	return pool
}
