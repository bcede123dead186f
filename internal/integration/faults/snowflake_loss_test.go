package faults

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
)

// flakes is processes on few workers, which meet on one of them if a lease is forgotten.
type flakes struct {
	*testing.T
	issuedKeyLog
	db        *gorm.DB
	config    snowflake.Config
	plugins   []*idgen.Plugin
	sequences []*idgen.Sequence
}

func newFlakes(t *testing.T, db *gorm.DB) *flakes {
	f := &flakes{T: t, db: db, config: snowflake.Config{Workers: 8}}
	t.Cleanup(func() { f.check(t) })
	f.start()
	require.NoError(t, f.plugins[0].Close())
	f.plugins, f.sequences = nil, nil
	return f
}

// start adds a process, and has all take keys at once.
func (f *flakes) start() {
	f.Helper()
	p, seq := sequence(f.T, idgen.Config{}, f.config.New(f.db), "snowflake")
	testenv.WaitUntil(f, "a lease", func() error { return p.Ready(f.Context()) })
	f.plugins, f.sequences = append(f.plugins, p), append(f.sequences, seq)
	for _, seq := range f.sequences {
		burst(f.T, &f.issuedKeyLog, seq)
	}
}

// afterLoss starts a process before the survivors can tell the table of the loss, and one after.
func (f *flakes) afterLoss() {
	f.Helper()
	f.start()
	for _, p := range f.plugins {
		testenv.WaitUntil(f, "a renewal", func() error { return p.Ready(f.Context()) })
	}
	f.start()
}

func asideUntil(t *testing.T, db *gorm.DB) (millis int64) {
	t.Helper()
	require.NoError(t, db.Raw("SELECT MAX(aside_until) FROM idgen_workers").Row().Scan(&millis))
	return millis
}

func TestSnowflakeOneBackupIsRestoredAgainAndAgain(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		server := testenv.StartSQL(t, kind)
		f := newFlakes(t, server.NewDatabase(t).Open(t))
		backup := server.Backup(t)
		f.start()
		for range 2 {
			server.Restore(t, backup)
			f.afterLoss()
		}
	})
}

func TestSnowflakeDumpIsLoadedIntoTheRunningServer(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		d := testenv.NewDatabase(t, kind)
		f := newFlakes(t, d.Open(t))
		dump := d.Dump(t)
		f.start()
		for range 3 {
			d.Load(t, dump)
			f.afterLoss()
		}
	})
}

func TestSnowflakeFailsOverTwiceAndBack(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		a := testenv.StartPrimary(t, kind)
		link, front := testenv.StartProxy(t, a.Addr), testenv.StartProxy(t, a.Addr)
		b, c := testenv.StartReplica(t, kind, link.Addr), testenv.StartReplica(t, kind, link.Addr)
		f := newFlakes(t, a.NewDatabase(t).At(front.Addr).Open(t))
		a.AwaitReplicas(t, b, c)
		link.Point("")
		f.start()
		a.Stop()
		for _, replica := range []*testenv.SQL{b, c} {
			replica.Promote(t)
			front.Point(replica.Addr)
			f.afterLoss()
			replica.Kill()
		}
		a.Start()
		front.Point(a.Addr)
		f.afterLoss()
	})
}

func TestSnowflakeHolderNoticesWhatTheServerCannotTell(t *testing.T) {
	t.Parallel()
	for _, loss := range []string{"UPDATE idgen_workers SET leased_until = 0", "DELETE FROM idgen_workers", "DROP TABLE idgen_workers"} {
		t.Run(strings.Fields(loss)[0], func(t *testing.T) {
			f := newFlakes(t, testenv.NewDatabase(t, testenv.Postgres).Open(t))
			f.start()
			f.start()
			end := leaseEnd(t, f.db)
			require.NoError(t, f.db.Exec(loss).Error)
			require.NoError(t, f.plugins[0].Ready(t.Context()))
			f.start()
			require.Greater(t, next(t, f.sequences[2]), f.config.New(nil).LowestKey(end))
		})
	}
}

// The next loss is covered only if no lease ever ends beyond the time that it would set aside.
func TestSnowflakeLeasesStayNearTheClockAfterALoss(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t, testenv.Postgres).Open(t)
	f := newFlakes(t, db)
	require.NoError(t, db.Exec("UPDATE idgen_workers SET incarnation = 'earlier' WHERE worker = -1").Error)
	p, seq := sequence(t, idgen.Config{}, f.config.New(db), "snowflake")
	for range 20 {
		burst(t, &f.issuedKeyLog, seq)
		require.NoError(t, p.Ready(t.Context()))
		end := leaseEnd(t, db)
		require.LessOrEqual(t, time.Until(end), 122*time.Second+time.Millisecond)
	}
	require.EqualValues(t, 1, p.Stats()[0].Jumps)
}

func TestSnowflakeGoesFromItsLeaseToOneAfterTheTimeSetAside(t *testing.T) {
	t.Parallel()
	f := newFlakes(t, testenv.NewDatabase(t, testenv.Postgres).Open(t))
	f.start()
	end := f.config.New(nil).LowestKey(leaseEnd(t, f.db))
	require.NoError(t, f.db.Exec("UPDATE idgen_workers SET incarnation = 'earlier' WHERE worker = -1").Error)
	var last int64
	for ; last < end; time.Sleep(10 * time.Millisecond) {
		key := next(t, f.sequences[0])
		require.Greater(t, key, last)
		last = key
	}
	require.Greater(t, last>>22, asideUntil(t, f.db)-2000)
	f.start()
}

// Fifty a second, for as long as 2,000 take. The short run has the same rate for each worker.
func TestSnowflakeStartsWithoutClose(t *testing.T) {
	t.Parallel()
	for _, afterLoss := range []bool{false, true} {
		t.Run(fmt.Sprint("after a loss: ", afterLoss), func(t *testing.T) {
			t.Parallel()
			d := testenv.NewDatabase(t, testenv.MariaDB)
			proxy := testenv.StartProxy(t, d.Addr)
			db := d.At(proxy.Addr).Open(t)
			f := newFlakes(t, db)
			if afterLoss {
				require.NoError(t, db.Exec("UPDATE idgen_workers SET incarnation = 'earlier' WHERE worker = -1").Error)
			}
			config := snowflake.Config{Workers: rounds(64, 1024)}
			pace := time.NewTicker(20 * time.Millisecond * 1024 / time.Duration(config.Workers))
			defer pace.Stop()
			start := time.Now()
			defer func() { t.Log("took", time.Since(start)) }()
			for range rounds(80, 2000) {
				<-pace.C
				_, seq := sequence(t, idgen.Config{}, config.New(db), "snowflake")
				f.addKeys("snowflake", []int64{next(t, seq)})
				proxy.Cut() // a dead process has no connections
			}
		})
	}
}

func TestSnowflakeOnGaleraBehindABalancer(t *testing.T) {
	t.Parallel()
	nodes := testenv.StartGalera(t, 2)
	db := nodes[0].NewDatabase(t).At(testenv.StartHAProxy(t, nodes...).Addr).Open(t)
	var l issuedKeyLog
	changes, aside := 0, int64(0)
	for range 40 {
		_, seq := sequence(t, idgen.Config{}, snowflake.New(db), "snowflake")
		burst(t, &l, seq)
		if now := asideUntil(t, db); now != aside {
			changes, aside = changes+1, now
		}
	}
	require.LessOrEqual(t, changes, len(nodes), "at most once, when a younger node is first seen")
	l.check(t)
}

func TestSnowflakeIgnoresOtherUsersOfUUIDShort(t *testing.T) {
	t.Parallel()
	server := testenv.StartSQL(t, testenv.MariaDB)
	f := newFlakes(t, server.NewDatabase(t).Open(t))
	f.start()
	server.Exec(t, "DO BENCHMARK(17000000, UUID_SHORT())")
	f.afterLoss()
	require.Zero(t, asideUntil(t, f.db))
}

func TestSnowflakeOpensFormat1WithoutDDLRights(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		d := testenv.NewDatabase(t, kind)
		admin := d.Open(t)
		// Format 1 is the same table without the negative rows.
		_, earlier := sequence(t, idgen.Config{}, snowflake.New(admin), "snowflake")
		next(t, earlier)
		d.User = "app_" + d.Name
		for _, statement := range []string{
			"DELETE FROM idgen_workers WHERE worker < 0", "CREATE USER " + d.User, "GRANT SELECT, INSERT, UPDATE ON idgen_workers TO " + d.User,
		} {
			require.NoError(t, admin.Exec(statement).Error)
		}
		_, seq := sequence(t, idgen.Config{}, snowflake.New(d.Open(t)), "snowflake")
		require.EqualValues(t, 1, next(t, seq)>>12&1023)
		require.Zero(t, asideUntil(t, admin))

		// A loss that a client of format 1 has dealt with in part.
		require.NoError(t, admin.Exec("DELETE FROM idgen_workers WHERE worker < 0").Error)
		require.NoError(t, admin.Exec("UPDATE idgen_workers SET aside_until = leased_until + 122000").Error)
		p, seq := sequence(t, idgen.Config{}, snowflake.New(d.Open(t)), "snowflake")
		next(t, seq)
		require.EqualValues(t, 1, p.Stats()[0].Jumps)
	})
}

func TestSnowflakeGivesUpOnATableThatTakesNoWrites(t *testing.T) {
	db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
	newFlakes(t, db)
	require.NoError(t, db.Exec("CREATE TRIGGER frozen BEFORE UPDATE ON idgen_workers BEGIN SELECT RAISE(IGNORE); END").Error)
	p, seq := sequence(t, idgen.Config{}, snowflake.New(db), "snowflake")
	require.ErrorContains(t, p.Ready(t.Context()), "attempts")
	_, err := seq.Next(t.Context())
	require.ErrorContains(t, err, "attempts")
}
