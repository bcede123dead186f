package faults

import (
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

func TestSQLBackupIsRestored(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		s := newFaultFixture(t, testenv.StartSQL(t, kind))
		var backup testenv.Backup
		s.injectFault(0, func() { backup = s.server.Backup(t) })
		restore := func() { s.server.Restore(t, backup) }

		s.injectFault(0, restore) // after one restart
		s.injectFault(2, restore) // the same backup again
		if kind != testenv.Postgres && !*long {
			return // the others are slow to start
		}
		s.injectFault(2, s.server.Restart)
		s.injectFault(2, s.server.Restart)
		s.injectFault(0, restore)
		s.injectFault(0, func() { s.server = testenv.StartFrom(t, backup) })
	})
}

func TestSQLDumpIsLoaded(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		s := newFaultFixture(t, testenv.Shared(t, kind))
		dump := s.direct().Dump(t)
		s.work()
		for _, survivors := range []int{2, 0, 0} {
			s.injectFault(survivors, func() { s.direct().Load(t, dump) })
		}
		if kind != testenv.Postgres && !*long {
			return
		}
		s.injectFault(0, func() {
			s.server = testenv.StartSQL(t, kind)
			s.server.Exec(t, "CREATE DATABASE "+s.database.Name)
			s.direct().Load(t, dump)
		})
		s.injectFault(0, func() { s.direct().Load(t, dump) })
	})
}

// A client that made the dropped tables again at once would make the load fail.
func TestSQLDumpIsLoadedWhileClientsReserve(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		d := testenv.NewDatabase(t, kind)
		db := d.Open(t)
		c := newSequenceWorkload(t, sqlTags[:3], func(int) ([]strategies.Strategy, io.Closer) { return sqlStrategies(db), nil })
		dump := d.Dump(t)
		for round := range rounds(2, 6) {
			c.lose(round, func() { d.Load(t, dump) }, nothing)
		}
	})
}

// The survivor has had only the first keys, so the restored counter is not below what it has seen.
// After a pause it has its statements prepared, and remembers the table's id.
func TestSQLDumpIsNoticedOnAConnectionThatStayedOpen(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		d := testenv.NewDatabase(t, kind)
		db := d.Open(t)
		for i, tag := range []string{"segment,step=1", "ticket", "segment,prefix=paused,step=1", "ticket,prefix=paused"} {
			pause := time.Duration(i/2) * time.Second
			_, survivor := process(t, db, tag)
			next(t, survivor)
			time.Sleep(pause)
			next(t, survivor)
			dump := d.Dump(t)
			lost := run(t, db, tag, 10)
			d.Load(t, dump)
			idle()
			require.Greater(t, next(t, survivor), lost[9], tag)
		}
	})
}

func TestSQLCounterRowIsDeleted(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		s := newFaultFixture(t, testenv.Shared(t, kind))
		for _, survivors := range []int{2, 0} {
			s.injectFault(survivors, func() {
				exec(t, s.direct().Open(t), `DELETE FROM idgen_segments WHERE biz_type IN
					('cached', 'ordered', 'ticket:default', 'sale', 'invoice', 'ticket:receipt', 'locker')`)
			})
		}
	})
}

func TestTicketTableIsDroppedOrEmptied(t *testing.T) {
	t.Parallel()
	onKinds(t, []testenv.Kind{testenv.MySQL, testenv.MariaDB}, func(t *testing.T, kind testenv.Kind) {
		s := newFaultFixture(t, testenv.Shared(t, kind))
		for _, harm := range []string{"DROP TABLE ", "TRUNCATE TABLE ", "DELETE FROM "} {
			s.injectFault(0, func() { exec(t, s.direct().Open(t), harm+"idgen_ticket_default", harm+"idgen_ticket_receipt") })
		}
	})
}

// With no trace of the counter left, only the users' tables tell where it stood.
func TestSQLCounterTableIsDroppedOrEmptied(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		db := testenv.NewDatabase(t, kind).Open(t)
		s := newInsertWorkload(t, db)
		_, survivor := sequence(t, idgen.Config{}, segment.New(db), "segment,prefix=tableless,step=1")
		last := next(t, survivor)
		for _, harm := range []string{"DROP TABLE idgen_segments", "DELETE FROM idgen_segments"} {
			s.retire(0)
			exec(t, db, harm)
			s.join(1)
			s.progress()
			s.join(1)
			s.progress()

			key := next(t, survivor)
			require.Greater(t, key, last)
			last = key
		}
	})
}
