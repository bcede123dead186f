package faults

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
)

var oneWorker = snowflake.Config{Workers: 1}

// burst draws every key of some milliseconds, so that two clients on one worker would collide.
func burst(t *testing.T, l *issuedKeyLog, seq *idgen.Sequence) {
	t.Helper()
	keys := make([]int64, 50*4096)
	require.NoError(t, seq.NextN(t.Context(), keys))
	l.addKeys("snowflake", keys)
}

// leaseEnd returns when the last lease ends.
func leaseEnd(t *testing.T, db *gorm.DB) time.Time {
	t.Helper()
	var millis int64
	require.NoError(t, db.Raw("SELECT MAX(leased_until + epoch) FROM idgen_workers WHERE worker >= 0").Row().Scan(&millis))
	return time.UnixMilli(millis)
}

func TestSnowflakeLeaseRunsOutInAnOutage(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		d := testenv.NewDatabase(t, kind)
		proxy := testenv.StartProxy(t, d.Addr)
		var l issuedKeyLog
		_, cutOff := sequence(t, idgen.Config{}, oneWorker.New(d.At(proxy.Addr).Open(t)), "snowflake")
		burst(t, &l, cutOff)
		proxy.Point("")

		heirs, heir := sequence(t, idgen.Config{}, oneWorker.New(d.Open(t)), "snowflake")
		testenv.WaitUntil(t, "the end of the lease", func() error {
			if key, err := cutOff.Next(t.Context()); err == nil {
				l.addKeys("snowflake", []int64{key})
			}
			_, err := heir.Next(t.Context())
			return err
		})
		burst(t, &l, heir)
		time.Sleep(2 * time.Second)
		_, err := cutOff.Next(t.Context())
		require.ErrorIs(t, err, idgen.ErrUnavailable)

		proxy.Point(d.Addr)
		_, err = cutOff.Next(t.Context())
		require.ErrorContains(t, err, "are leased")
		burst(t, &l, heir)
		require.NoError(t, heirs.Close())
		burst(t, &l, cutOff)
		l.check(t)
	})
}

func TestSnowflakeLostRenewal(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		db, two := testenv.NewDatabase(t, kind).Open(t), snowflake.Config{Workers: 2}
		holders, holder := sequence(t, idgen.Config{}, two.New(db), "snowflake")
		next(t, holder)
		end := leaseEnd(t, db)
		// As on a server that restarted and knows only an earlier lease, which has just ended.
		require.NoError(t, db.Exec("UPDATE idgen_workers SET leased_until = leased_until - 11000 WHERE worker = 0").Error)
		require.NoError(t, db.Exec("UPDATE idgen_workers SET incarnation = 'earlier' WHERE worker >= -1").Error)
		s := two.New(db)
		_, newcomer := sequence(t, idgen.Config{}, s, "snowflake")
		require.Greater(t, next(t, newcomer), s.LowestKey(end))
		require.NoError(t, holders.Ready(t.Context()))
		require.Less(t, next(t, holder), s.LowestKey(end), "the holder stays on the clock")
		require.NoError(t, holders.Close())
	})
}

func TestSnowflakeHolderKeepsItsWorkerAcrossARestart(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t, testenv.Postgres).Open(t)
	holders, holder := sequence(t, idgen.Config{}, oneWorker.New(db), "snowflake")
	next(t, holder)
	require.NoError(t, db.Exec("UPDATE idgen_workers SET incarnation = 'earlier' WHERE worker >= -1").Error)
	require.NoError(t, holders.Ready(t.Context()))
	last := next(t, holder)
	require.NoError(t, holders.Close())
	_, heir := sequence(t, idgen.Config{}, oneWorker.New(db), "snowflake")
	require.Greater(t, next(t, heir), last)
}

// stepClock returns a handle, and a function that sets the server's clock for that handle.
func stepClock(t *testing.T, kind testenv.Kind) (*gorm.DB, func(time.Duration)) {
	server := testenv.StartSQL(t, kind)
	d := server.NewDatabase(t)
	if kind == testenv.Postgres {
		server.Exec(t, "ALTER DATABASE "+d.Name+" SET search_path = public, pg_catalog")
		db := d.Open(t)
		return db, func(offset time.Duration) {
			require.NoError(t, db.Exec(fmt.Sprintf(`CREATE OR REPLACE FUNCTION public.clock_timestamp() RETURNS timestamptz
				AS $$ SELECT pg_catalog.clock_timestamp() + interval '%f seconds' $$ LANGUAGE sql`, offset.Seconds())).Error)
		}
	}
	d.User = "app" // init_connect is not run for administrators
	server.Exec(t, "CREATE USER app", "GRANT ALL ON "+d.Name+".* TO app")
	proxy := testenv.StartProxy(t, d.Addr)
	return d.At(proxy.Addr).Open(t), func(offset time.Duration) {
		server.Exec(t, fmt.Sprintf("SET GLOBAL init_connect = 'SET timestamp = UNIX_TIMESTAMP(SYSDATE(3)) + %f'", offset.Seconds()))
		proxy.Cut()
	}
}

func TestSnowflakeDatabaseClockSteps(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		db, step := stepClock(t, kind)
		step(0)
		var l issuedKeyLog
		s := snowflake.New(db)
		first, holder := sequence(t, idgen.Config{}, s, "snowflake")
		burst(t, &l, holder)
		for _, offset := range []time.Duration{-time.Hour, 0, time.Hour, -time.Second, time.Hour, 0} {
			step(offset)
			p, newcomer := sequence(t, idgen.Config{}, snowflake.New(db), "snowflake")
			parts, err := s.Decode(next(t, newcomer))
			require.NoError(t, err)
			require.WithinDuration(t, time.Now().Add(offset), parts.Time, 10*time.Minute)
			burst(t, &l, newcomer)
			require.NoError(t, p.Close())

			before := next(t, holder)
			testenv.WaitUntil(t, "a renewal", func() error { return first.Ready(t.Context()) })
			require.Greater(t, next(t, holder), before)
			burst(t, &l, holder)
		}
		l.check(t)
	})
}

// In the bubble the host's clock shows the year 2000, and then leaps ahead.
func TestSnowflakeHostClockSteps(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		db, now := testenv.NewDatabase(t, kind).Open(t), time.Now()
		var l issuedKeyLog
		draw := func(t *testing.T, leap time.Duration) {
			s := snowflake.Config{Workers: 4}.New(db)
			_, seq := sequence(t, idgen.Config{}, s, "snowflake")
			parts, err := s.Decode(next(t, seq))
			require.NoError(t, err)
			require.WithinDuration(t, now, parts.Time, time.Hour, "time is the database's")
			burst(t, &l, seq)
			time.Sleep(leap)
			burst(t, &l, seq)
		}
		for range 3 {
			synctest.Test(t, func(t *testing.T) { draw(t, 24*time.Hour) })
			t.Run("real clock", func(t *testing.T) { draw(t, 0) })
		}
		l.check(t)
	})
}
