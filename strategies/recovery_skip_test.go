package strategies_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/keytest"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

// With fewer than 2,048 numbers left, the proportional skip rounds down to zero.
func TestRecoverySkipCoversOneLostKey(t *testing.T) {
	t.Parallel()
	onCounters(t, testenv.All, func(t *testing.T, d testenv.Database, name string) {
		db, tag := d.Open(t), name+",prefix=order,step=1,end=999"
		require.Equal(t, []int64{1, 2}, keytest.TakeSingleKeys(t, keytest.OpenClient(t, counters[name](db), tag), 2))
		if db.Migrator().HasTable("idgen_ticket_order") {
			exec(t, db, "UPDATE idgen_ticket_order SET id = 1", "ALTER TABLE idgen_ticket_order AUTO_INCREMENT = 2")
		} else {
			exec(t, db, "UPDATE idgen_segments SET max_id = 1 WHERE max_id = 2")
		}
		simulateSQLRestart(t, db)
		require.EqualValues(t, 3, keytest.NextKey(t, keytest.OpenClient(t, counters[name](db), tag)))
	})
}

func TestRecoverySkipCoversOneLostKeyOfAScope(t *testing.T) {
	t.Parallel()
	type Receipt struct {
		Shop   int64
		Issued time.Time
		Number string `idgen:"segment,prefix=order,scope=Shop,at=Issued,format=<yyyyMMdd>-%03d"`
	}
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		f := newSQLCounterFixture(t, d, "segment", 1)
		// Fill stores no row, so only the skip can prevent the duplicate.
		fillInNewProcess := func() string {
			receipt := Receipt{Shop: 1, Issued: time.Date(2027, 1, 6, 12, 0, 0, 0, time.UTC)}
			require.NoError(t, idgen.Fill(f.openApplication(t), &receipt))
			return receipt.Number
		}
		require.Equal(t, "20270106-001", fillInNewProcess())
		require.Equal(t, "20270106-002", fillInNewProcess())
		db := d.Open(t)
		exec(t, db, "UPDATE idgen_segments SET max_id = 1 WHERE max_id = 2")
		simulateSQLRestart(t, db)
		require.Equal(t, "20270106-003", fillInNewProcess())
	})
}

// One key takes a whole stride of numbers, so a skip of 1 would not pass the second primary's lost key.
func TestRecoverySkipCoversOneLostKeyOnEachPrimary(t *testing.T) {
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		const tag = "segment,prefix=order,step=1,end=999"
		a, b := d.Open(t), testenv.NewDatabase(t, d.Kind).Open(t)
		require.Equal(t, []int64{1, 2, 3, 4}, keytest.TakeSingleKeys(t, keytest.OpenClient(t, segment.New(a, b), tag), 4))
		exec(t, b, "UPDATE idgen_segments SET max_id = 2 WHERE biz_type = 'order'")
		simulateSQLRestart(t, b)
		require.Equal(t, []int64{5, 6}, keytest.TakeSingleKeys(t, keytest.OpenClient(t, segment.New(a, b), tag), 2))
	})
}

func TestRecoverySkipCoversTheFirstKeyAboveStart(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		const tag = "segment,prefix=order,step=1,start=500,end=999"
		db := d.Open(t)
		require.EqualValues(t, 500, keytest.NextKey(t, keytest.OpenClient(t, segment.New(db), tag)))
		exec(t, db, "UPDATE idgen_segments SET max_id = 0")
		simulateSQLRestart(t, db)
		require.EqualValues(t, 501, keytest.NextKey(t, keytest.OpenClient(t, segment.New(db), tag)))
	})
}
