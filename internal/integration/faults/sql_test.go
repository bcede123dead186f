package faults

import (
	"fmt"
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/segment"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

var sqlTags = []string{"segment,prefix=cached", "segment,prefix=ordered,step=1", "ticket", "snowflake"}

// longTimeout is for clients whose timeout is not under test. A first reservation or a recovery takes
// many round trips, which can exceed the default Timeout on a machine that parallel tests overload.
var longTimeout = idgen.Config{Timeout: time.Minute}

func sqlStrategies(db *gorm.DB) []strategies.Strategy {
	return []strategies.Strategy{segment.New(db), ticket.New(db), snowflake.New(db)}
}

func newSQLWorkload(t *testing.T, db *gorm.DB) *sequenceWorkload {
	return newSequenceWorkload(t, sqlTags, func(int) ([]strategies.Strategy, io.Closer) { return sqlStrategies(db), nil })
}

// flush makes all commits so far durable.
func flush(t *testing.T, server *testenv.SQL) {
	if server.Kind == testenv.Postgres {
		server.Exec(t, "CHECKPOINT")
		return
	}
	// On MariaDB, FLUSH ENGINE LOGS is not enough while commits are not flushed.
	server.Exec(t, "CREATE TABLE IF NOT EXISTS mysql.flushes (n INT) ENGINE=InnoDB", "SET GLOBAL innodb_flush_log_at_trx_commit = 1",
		"INSERT INTO mysql.flushes VALUES (1)", "SET GLOBAL innodb_flush_log_at_trx_commit = 0")
}

// seldomFlushing are the settings under which a crash loses the most.
var seldomFlushing = map[testenv.Kind][]string{
	testenv.MySQL:   {"--innodb-flush-log-at-timeout=600", "--innodb-log-writer-threads=OFF"},
	testenv.MariaDB: {"--innodb-flush-log-at-timeout=600"},
}

func TestSQLCrashLosesCommits(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		server := testenv.StartSQL(t, kind, seldomFlushing[kind]...)
		c := newSQLWorkload(t, server.NewDatabase(t).Open(t))
		for round := range rounds(2, 12) {
			time.Sleep(time.Second) // a server's incarnation counts in seconds
			flush(t, server)
			c.join(2)
			c.progress()
			c.lose(round, server.Kill, server.Start)
		}
	})
}

// After a backend has crashed, PostgreSQL recovers under the same start time.
func TestPostgresBackendCrash(t *testing.T) {
	t.Parallel()
	server := testenv.StartSQL(t, testenv.Postgres, "-c", "wal_writer_delay=10s", "-c", "wal_buffers=64MB")
	d := server.NewDatabase(t)
	c := newSQLWorkload(t, d.Open(t))
	for round := range rounds(2, 12) {
		var pid int
		require.NoError(t, d.Open(t).Raw("SELECT pg_backend_pid()").Row().Scan(&pid))
		flush(t, server)
		c.progress()
		c.lose(round, func() {
			backend, err := os.FindProcess(pid)
			require.NoError(t, err)
			require.NoError(t, backend.Kill())
		}, nothing)
	}
}

// The clients start inside the five seconds, so the replica has never seen a large block.
func TestSQLReplicaFiveSecondsBehindIsPromoted(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		for round := range rounds(1, 2) {
			t.Run(fmt.Sprint(round), func(t *testing.T) {
				primary := testenv.StartPrimary(t, kind)
				link, front := testenv.StartProxy(t, primary.Addr), testenv.StartProxy(t, primary.Addr)
				replica := testenv.StartReplica(t, kind, link.Addr)
				d := primary.NewDatabase(t)
				db := d.At(front.Addr).Open(t)
				p := longTimeout.New(sqlStrategies(db)...)
				for _, tag := range sqlTags {
					seq, err := p.Sequence(tag)
					require.NoError(t, err)
					next(t, seq)
				}
				require.NoError(t, p.Close())
				require.NoError(t, db.Exec("CREATE TABLE caught_up (n INT)").Error)
				testenv.WaitUntil(t, "replication", func() error {
					db, err := gorm.Open(d.At(replica.Addr).Dialector(), &gorm.Config{Logger: db.Logger})
					if err == nil {
						err = db.Exec("SELECT n FROM caught_up").Error
						_ = testenv.Pool(t, db).Close()
					}
					return err
				})
				_, onReplica := sequence(t, idgen.Config{}, segment.New(d.At(replica.Addr).Open(t)), sqlTags[0])
				_, err := onReplica.Next(t.Context())
				require.ErrorContains(t, err, "read-only", "not even for an administrator")

				link.Point("")
				c := newSQLWorkload(t, db)
				time.Sleep(5 * time.Second)
				c.lose(round, primary.Kill, func() {
					replica.Promote(t)
					front.Point(replica.Addr)
				})
			})
		}
	})
}

// A dump that is loaded into the running server changes no incarnation.
func TestSQLRestoreIsNoticedByAClientThatLivedThroughIt(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		db := testenv.NewDatabase(t, kind).Open(t)
		p, survivor := sequence(t, idgen.Config{}, segment.New(db), "segment,step=1")
		_, other := sequence(t, idgen.Config{}, segment.New(db), "segment,step=1")
		next(t, survivor)
		next(t, other)
		last := next(t, other)
		require.NoError(t, db.Exec("UPDATE idgen_segments SET max_id = 0").Error)
		require.Greater(t, next(t, survivor), last)
		require.EqualValues(t, 1, p.Stats()[0].Jumps)
	})
}

func TestSQLJumpThatReadyMakesIsReported(t *testing.T) {
	t.Parallel()
	const counterRestarted = "UPDATE idgen_segments SET incarnation = 'earlier' WHERE biz_type = 'default'"
	for tag, restart := range map[string]string{
		"segment": counterRestarted, "segment,step=1": counterRestarted,
		"snowflake": "UPDATE idgen_workers SET incarnation = 'earlier' WHERE worker = -1",
	} {
		db := testenv.NewDatabase(t, testenv.Postgres).Open(t)
		open := func() strategies.Strategy {
			if tag == "snowflake" {
				return snowflake.New(db)
			}
			return segment.New(db)
		}
		_, seq := sequence(t, idgen.Config{}, open(), tag)
		next(t, seq)
		require.NoError(t, db.Exec(restart).Error)
		p, seq := sequence(t, idgen.Config{}, open(), tag)
		require.NoError(t, p.Ready(t.Context()))
		require.EqualValues(t, 1, p.Stats()[0].Jumps, tag)
		next(t, seq)
		require.EqualValues(t, 1, p.Stats()[0].Jumps, tag)
	}
}

func TestSQLMarginCoversAThousandLargeReservations(t *testing.T) {
	t.Parallel()
	server := testenv.StartSQL(t, testenv.Postgres)
	db := server.NewDatabase(t).Open(t)
	draw := func() int64 {
		p, seq := sequence(t, idgen.Config{}, segment.New(db), "segment,step=16777216")
		defer func() { require.NoError(t, p.Close()) }()
		return next(t, seq)
	}
	draw()
	server.Kill()
	server.Start()
	require.Greater(t, draw(), int64(1024<<24))
}

func TestSQLKilledConnections(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		d := testenv.NewDatabase(t, kind)
		proxy := testenv.StartProxy(t, d.Addr)
		c := newSQLWorkload(t, d.At(proxy.Addr).Open(t))
		for range rounds(4, 40) {
			proxy.Cut()
			c.progress()
			proxy.LoseReply()
			c.progress()
		}
	})
}

func TestSQLFrozenClientStallsNobody(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		d := testenv.NewDatabase(t, kind)
		proxy := testenv.StartProxy(t, d.Addr)
		direct, proxied := d.Open(t), d.At(proxy.Addr).Open(t)
		c := newSequenceWorkload(t, sqlTags, func(n int) ([]strategies.Strategy, io.Closer) {
			return sqlStrategies([]*gorm.DB{proxied, direct}[n]), nil
		})
		all := c.clients
		for round := range rounds(10, 100) {
			proxy.Hold(round%2 == 0, round%2 == 1)
			c.clients = all[1:]
			c.progress()
			proxy.Hold(false, false)
			c.clients = all
			c.progress()
		}
	})
}

func TestSQLReadOnlyServer(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		server := testenv.StartSQL(t, kind)
		db := server.NewDatabase(t).Open(t)
		readOnly := func(setting string) {
			if kind == testenv.Postgres {
				server.Exec(t, "SET default_transaction_read_only = off")
				server.Exec(t, "ALTER SYSTEM SET default_transaction_read_only = "+setting, "SELECT pg_reload_conf()")
			} else {
				server.Exec(t, "SET GLOBAL read_only = "+setting)
			}
		}
		c := newSQLWorkload(t, db)
		readOnly("ON")
		require.Eventually(t, func() bool { return c.failures.Load() > 3 }, time.Minute, 10*time.Millisecond)
		require.ErrorContains(t, *c.failure.Load(), "read-only")
		c.join(1)
		readOnly("OFF")
		c.progress()
	})
}

func TestMoreRestartsThanWorkers(t *testing.T) {
	t.Parallel()
	onSome(t, func(t *testing.T, kind testenv.Kind) {
		d := testenv.NewDatabase(t, kind)
		db := testenv.Open(t, d.Over(testenv.Pool(t, d.Open(t))))
		var l issuedKeyLog
		workers := map[int64]bool{}
		for range rounds(1100, 5000) {
			p := longTimeout.New(sqlStrategies(db)...)
			for _, tag := range slices.Concat(sqlTags[:1], sqlTags[2:]) {
				seq, err := p.Sequence(tag)
				require.NoError(t, err)
				key := next(t, seq)
				if l.addKeys(tag, []int64{key}); tag == "snowflake" {
					workers[key>>12&1023] = true
				}
			}
			require.NoError(t, p.Close())
		}
		l.check(t)
		require.Len(t, workers, 1024)
	}, testenv.MariaDB)
}
