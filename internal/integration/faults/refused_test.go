package faults

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
)

var sqlStrategyNames = []string{"segment", "ticket", "snowflake"}

func TestStatementReplicationIsRefused(t *testing.T) {
	t.Parallel()
	onKinds(t, []testenv.Kind{testenv.MySQL, testenv.MariaDB}, func(t *testing.T, kind testenv.Kind) {
		server := testenv.StartPrimary(t, kind)
		d := server.NewDatabase(t)
		for _, tag := range sqlStrategyNames {
			run(t, d.Open(t), tag, 1)
		}
		server.Exec(t, "SET GLOBAL binlog_format = STATEMENT")
		for _, tag := range sqlStrategyNames {
			requireRefused(t, d.Open(t), tag, "binlog_format")
			requireRefused(t, server.NewDatabase(t).Open(t), tag, "binlog_format")
		}
	})
}

// MIXED is MariaDB's default. It is safe only if the server logs each reservation as a row.
func TestMixedReplicationCarriesEveryReservation(t *testing.T) {
	t.Parallel()
	kinds := []testenv.Kind{testenv.MariaDB, testenv.MySQL}
	onKinds(t, kinds[:rounds(1, 2)], func(t *testing.T, kind testenv.Kind) {
		primary := testenv.StartPrimary(t, kind, "--binlog-format=MIXED")
		replica := testenv.StartReplica(t, kind, primary.Addr)
		s := newFaultFixture(t, primary)
		s.injectFault(0, func() {
			primary.AwaitReplicas(t, replica)
			for _, query := range []string{
				"SELECT SUM(max_id) FROM idgen_segments", "SELECT MAX(id) FROM idgen_ticket_default", "SELECT SUM(leased_until) FROM idgen_workers",
			} {
				require.Equal(t, number(t, s.direct().Open(t), query), number(t, s.database.At(replica.Addr).Open(t), query), query)
			}
			replica.Promote(t)
			s.server = replica
		})
	})
}

func TestBinlogFormatIsIgnoredWithoutABinaryLog(t *testing.T) {
	t.Parallel()
	db := testenv.StartSQL(t, testenv.MariaDB, "--binlog-format=STATEMENT").NewDatabase(t).Open(t)
	require.Equal(t, []int64{1, 2}, run(t, db, "segment", 2))
}

func TestBalancerOverTwoPrimariesIsRefused(t *testing.T) {
	t.Parallel()
	onSome(t, func(t *testing.T, kind testenv.Kind) {
		var a, b *testenv.SQL
		var d testenv.Database
		if kind == testenv.Postgres { // a promoted copy stands in for two-way replication
			a = testenv.StartPrimary(t, kind)
			d = a.NewDatabase(t)
			b = testenv.StartFrom(t, a.Backup(t))
		} else {
			a, b = testenv.StartTwoPrimaries(t, kind)
			d = a.NewDatabase(t)
			a.AwaitReplicas(t, b)
		}
		refused := func(t *testing.T, balancer string) {
			for _, tag := range sqlStrategyNames {
				requireRefused(t, d.At(balancer).Open(t), tag, "more than one writable server")
			}
		}
		t.Run("round robin", func(t *testing.T) { refused(t, testenv.StartProxy(t, a.Addr, b.Addr).Addr) })
		t.Run("HAProxy", func(t *testing.T) { refused(t, testenv.StartHAProxy(t, a, b).Addr) })
		t.Run("one of them alone works", func(t *testing.T) {
			db := d.At(testenv.StartHAProxy(t, a).Addr).Open(t)
			require.Equal(t, []int64{1, 2}, run(t, db, "segment,prefix=alone", 2))
		})
	}, testenv.MariaDB, testenv.Postgres)
}

func TestProxyThatSendsReadsToAReplicaIsRefused(t *testing.T) {
	t.Parallel()
	onSome(t, func(t *testing.T, kind testenv.Kind) {
		primary := testenv.StartPrimary(t, kind)
		replica := testenv.StartReplica(t, kind, primary.Addr)
		d := primary.NewDatabase(t)
		direct := d.Open(t)
		for _, tag := range sqlStrategyNames {
			run(t, direct, tag, 1)
		}
		primary.AwaitReplicas(t, replica)
		before := number(t, direct, "SELECT SUM(max_id) FROM idgen_segments")

		splitter := testenv.StartSplitter(t, primary, replica)
		dialector := d.At(splitter.Addr).Dialector()
		if kind == testenv.Postgres {
			dialector = postgres.New(postgres.Config{DSN: d.At(splitter.Addr).DSN(), PreferSimpleProtocol: true})
		}
		db := testenv.Open(t, dialector)
		refused := func(t *testing.T) {
			for _, tag := range sqlStrategyNames {
				statements := splitter.Statements.Load()
				requireRefused(t, db, tag, "proxy")
				require.Less(t, splitter.Statements.Load()-statements, int64(500))
			}
			require.Equal(t, before, number(t, direct, "SELECT SUM(max_id) FROM idgen_segments"))
		}
		t.Run("read-only", refused)
		if kind != testenv.Postgres {
			replica.Exec(t, "SET GLOBAL read_only = 0")
			t.Run("writable", refused)
		}
	}, testenv.MariaDB, testenv.Postgres)
}

// A trigger undoes each repair, as another program on the same row might.
func TestRowThatCannotBeRepairedFailsAfterAFewTries(t *testing.T) {
	d := testenv.NewDatabase(t, testenv.MariaDB)
	proxy := testenv.StartProxy(t, d.Addr)
	db := d.At(proxy.Addr).Open(t)
	for column, tag := range map[string]string{"incarnation": "segment", "place": "ticket"} {
		run(t, db, tag, 1)
		exec(t, db, "CREATE OR REPLACE TRIGGER stubborn BEFORE UPDATE ON idgen_segments FOR EACH ROW SET NEW."+column+" = '1/1?'",
			"UPDATE idgen_segments SET version = 0")
		before := proxy.Requests.Load()
		p, _ := process(t, db, tag)
		patient, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		require.ErrorIs(t, p.Ready(patient), idgen.ErrUnavailable)
		require.Less(t, proxy.Requests.Load()-before, int64(5000), column)
		cancel()
		require.NoError(t, p.Close())
		exec(t, db, "DROP TRIGGER stubborn")
	}
}

func TestReadyFailsForAnAccountThatCannotReserve(t *testing.T) {
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		d := testenv.NewDatabase(t, kind)
		admin := d.Open(t)
		d.User = "user_of_" + d.Name
		run(t, admin, "ticket", 1)
		exec(t, admin, "CREATE USER "+d.User, "GRANT SELECT ON idgen_segments TO "+d.User)
		if kind != testenv.Postgres {
			exec(t, admin, "GRANT INSERT, UPDATE ON idgen_segments TO "+d.User, "GRANT SELECT, INSERT, UPDATE ON idgen_ticket_default TO "+d.User)
		}
		p := idgen.Config{Timeout: time.Second}.New(sqlStrategies(d.Open(t))...)
		defer func() { require.NoError(t, p.Close()) }()
		seq, err := p.Sequence("ticket")
		require.NoError(t, err)
		require.ErrorContains(t, p.Ready(t.Context()), "denied")
		_, err = seq.Next(t.Context())
		require.ErrorContains(t, err, "denied")
	})
}

// Each stand-in gives the version text of the product.
func TestLookalikeProductsAreRefused(t *testing.T) {
	t.Parallel()
	t.Run("TiDB", func(t *testing.T) {
		d := testenv.StartSQL(t, testenv.MariaDB, "--version=8.0.11-TiDB-v8.5.0").NewDatabase(t)
		requireRefused(t, d.Open(t), "segment", "TiDB is not supported")
	})
	t.Run("CockroachDB", func(t *testing.T) {
		d := testenv.NewDatabase(t, testenv.Postgres)
		exec(t, d.Open(t), "CREATE FUNCTION version() RETURNS text RETURN 'CockroachDB CCL v24.3.0'")
		db := testenv.Open(t, postgres.Open(d.DSN()+"&search_path=public,pg_catalog"))
		requireRefused(t, db, "segment", "CockroachDB is not supported")
	})
}
