package strategies_test

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/keytest"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

func exec(t *testing.T, db *gorm.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		require.NoError(t, db.Exec(statement).Error, statement)
	}
}

// textbookTable creates id_generator with a row for business 101. bizType is that column's definition.
func textbookTable(t *testing.T, d testenv.Database, bizType string) *gorm.DB {
	id := map[testenv.Kind]string{testenv.SQLite: "INTEGER", testenv.Postgres: "SERIAL"}[d.Kind]
	if id == "" {
		id = "INT NOT NULL AUTO_INCREMENT"
	}
	db := d.Open(t)
	exec(t, db, "CREATE TABLE id_generator (id "+id+" PRIMARY KEY, max_id BIGINT NOT NULL, step INT NOT NULL, biz_type "+bizType+", version INT NOT NULL)",
		"INSERT INTO id_generator (max_id, step, biz_type, version) VALUES (5000, 1000, '101', 0)")
	return db
}

func onTextbookTable(db *gorm.DB) strategies.Strategy {
	return segment.Config{Table: "id_generator"}.New(db)
}

func requireMisconfigured(t *testing.T, s strategies.Strategy, tag, cause string) {
	t.Helper()
	p := keytest.NewPlugin(t, s)
	seq := keytest.OpenSequence(t, p, tag)
	for _, err := range []error{p.Ready(t.Context()), keytest.RequireNextError(t, seq)} {
		require.ErrorIs(t, err, idgen.ErrMisconfigured)
		require.ErrorIs(t, err, idgen.ErrUnavailable)
		require.ErrorContains(t, err, cause)
	}
}

func TestTextbookRowIsContinuedAndNeverDoubled(t *testing.T) {
	t.Parallel()
	for _, bizType := range []string{"INT NOT NULL", "VARCHAR(32) NOT NULL"} {
		t.Run(bizType, func(t *testing.T) {
			onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
				db := textbookTable(t, d, bizType)
				require.EqualValues(t, 5001, keytest.NextKey(t, keytest.OpenClient(t, onTextbookTable(db), "segment,prefix=101")))
				require.EqualValues(t, 6001, keytest.NextKey(t, keytest.OpenClient(t, onTextbookTable(db), "segment,prefix=101")))

				requireMisconfigured(t, onTextbookTable(db), "segment,prefix=102", "biz_type")
				require.EqualValues(t, 1, number(t, db, "SELECT COUNT(*) FROM id_generator"))
				exec(t, db, "INSERT INTO id_generator (max_id, step, biz_type, version) VALUES (0, 10, '102', 0)")
				require.EqualValues(t, 1, keytest.NextKey(t, keytest.OpenClient(t, onTextbookTable(db), "segment,prefix=102")))
			})
		})
	}
}

func TestTextbookTableWithAUniqueNumberGetsNewRows(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		db := textbookTable(t, d, "INT NOT NULL UNIQUE")
		require.EqualValues(t, 1, keytest.NextKey(t, keytest.OpenClient(t, onTextbookTable(db), "segment,prefix=102")))
		require.EqualValues(t, 5001, keytest.NextKey(t, keytest.OpenClient(t, onTextbookTable(db), "segment,prefix=101")))
		require.EqualValues(t, 2, number(t, db, "SELECT COUNT(*) FROM id_generator"))
	})
}

// MySQL would read "order" as 0, and "101x" as 101.
func TestWordIsRefusedInANumericBizType(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, d testenv.Database) {
		db := textbookTable(t, d, "INT NOT NULL UNIQUE")
		keytest.NextKey(t, keytest.OpenClient(t, onTextbookTable(db), "segment,prefix=101"))
		for _, prefix := range []string{"order", "101x"} {
			requireMisconfigured(t, onTextbookTable(db), "segment,prefix="+prefix, "biz_type")
		}
		require.EqualValues(t, 6000, number(t, db, "SELECT SUM(max_id) FROM id_generator"))
		require.EqualValues(t, 1, number(t, db, "SELECT COUNT(*) FROM id_generator"))
	})
}

// INSERT IGNORE would cut the name to fit, and a name that was cut is never found again.
func TestPrefixThatIsLongerThanBizType(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, d testenv.Database) {
		db := textbookTable(t, d, "VARCHAR(8) NOT NULL UNIQUE")
		require.Equal(t, []int64{1, 2}, keytest.TakeSingleKeys(t, keytest.OpenClient(t, onTextbookTable(db), "segment,prefix=invoices"), 2))
		require.ErrorContains(t, keytest.RequireNextError(t, keytest.OpenClient(t, onTextbookTable(db), "segment,prefix=deliveries")), "cannot add the row")
		require.EqualValues(t, 2, number(t, db, "SELECT COUNT(*) FROM id_generator"))
	})
}

func TestTwoRowsForOneBizTypeAreRefused(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		db := textbookTable(t, d, "INT NOT NULL")
		exec(t, db, "INSERT INTO id_generator (max_id, step, biz_type, version) VALUES (0, 1000, 101, 0)")
		requireMisconfigured(t, onTextbookTable(db), "segment,prefix=101", "biz_type")
	})
}

func TestThirtyTwoBitVersionOutlastsItsRange(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, d testenv.Database) {
		db := textbookTable(t, d, "INT NOT NULL")
		exec(t, db, fmt.Sprint("UPDATE id_generator SET version = ", math.MaxInt32-1))
		seq := keytest.OpenClient(t, onTextbookTable(db), "segment,prefix=101,step=1")
		for want := int64(5001); want < 5006; want++ {
			version := number(t, db, "SELECT version FROM id_generator")
			require.Equal(t, want, keytest.NextKey(t, seq))
			require.NotEqual(t, version, number(t, db, "SELECT version FROM id_generator"), "optimistic clients watch it")
		}
	})
}

func TestTextbookRowJumpsAfterARestart(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, d testenv.Database) {
		db := textbookTable(t, d, "INT NOT NULL")
		keytest.NextKey(t, keytest.OpenClient(t, onTextbookTable(db), "segment,prefix=101"))
		exec(t, db, "UPDATE id_generator SET incarnation = 'an earlier run'")
		require.Greater(t, keytest.NextKey(t, keytest.OpenClient(t, onTextbookTable(db), "segment,prefix=101")), int64(1<<30))
	})
}

// withoutDDL returns the database as seen by an account that can only read and write these tables.
func withoutDDL(t *testing.T, d testenv.Database, tables ...string) testenv.Database {
	admin := d.Open(t)
	d.User = "user_of_" + d.Name
	exec(t, admin, "CREATE USER "+d.User)
	for _, table := range tables {
		rights := "SELECT, INSERT, UPDATE"
		if strings.Contains(table, "ticket") {
			rights += ", DELETE"
		}
		exec(t, admin, "GRANT "+rights+" ON "+table+" TO "+d.User)
	}
	require.Error(t, d.Open(t).Exec("ALTER TABLE "+tables[0]+" ADD n INT").Error)
	return d
}

func TestAccountWithoutDDLRights(t *testing.T) {
	t.Parallel()
	t.Run("keeps working on the tables of format one", func(t *testing.T) {
		onKinds(t, testenv.Servers, func(t *testing.T, d testenv.Database) {
			loadSQLDump(t, d, "format1")
			tables := []string{"idgen_segments", "idgen_workers"}
			if d.Kind != testenv.Postgres {
				tables = append(tables, "idgen_ticket_order")
			}
			db := withoutDDL(t, d, tables...).Open(t)
			firstKeys(t, db)
			require.EqualValues(t, 1, keytest.NextKey(t, keytest.OpenClient(t, segment.New(db), "segment,prefix=new")))
		})
	})
	t.Run("notices a dump", func(t *testing.T) {
		onKinds(t, testenv.Servers, func(t *testing.T, d testenv.Database) {
			keytest.NextKey(t, keytest.OpenClient(t, segment.New(d.Open(t)), "segment,prefix=other"))
			db := withoutDDL(t, d, "idgen_segments").Open(t)
			keytest.NextKey(t, keytest.OpenClient(t, segment.New(db), "segment"))
			time.Sleep(time.Second) // such an account sees only the second in which a table was made
			dump := d.Dump(t)
			lost := keytest.NextKey(t, keytest.OpenClient(t, segment.New(db), "segment"))
			d.Load(t, dump)
			require.Greater(t, keytest.NextKey(t, keytest.OpenClient(t, segment.New(db), "segment")), lost+1000)
		})
	})
	t.Run("is told which columns to add", func(t *testing.T) {
		onKinds(t, testenv.Servers, func(t *testing.T, d testenv.Database) {
			textbookTable(t, d, "INT NOT NULL")
			requireMisconfigured(t, onTextbookTable(withoutDDL(t, d, "id_generator").Open(t)), "segment,prefix=101", "incarnation")
		})
	})
}

// In RETURNING, SQLite compares without the column's collation.
func TestBatchOfCountersInABizTypeThatIgnoresCase(t *testing.T) {
	t.Parallel()
	type row struct {
		TenantID int64
		Number   int64 `idgen:"segment,prefix=order,scope=TenantID"`
	}
	db := textbookTable(t, testenv.NewDatabase(t, testenv.SQLite), "TEXT COLLATE NOCASE NOT NULL UNIQUE")
	exec(t, db, "INSERT INTO id_generator (max_id, step, biz_type, version) VALUES (10, 1, 'ORDER,scope=1', 0), (20, 1, 'ORDER,scope=2', 0)")
	require.NoError(t, db.Use(keytest.NewPlugin(t, onTextbookTable(db))))
	require.NoError(t, db.AutoMigrate(&row{}))
	for i := range int64(2) {
		rows := []row{{TenantID: 1}, {TenantID: 2}}
		require.NoError(t, db.Create(&rows).Error)
		require.Equal(t, []row{{1, 11 + i}, {2, 21 + i}}, rows)
	}
}
