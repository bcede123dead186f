package strategies_test

import (
	"context"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/keytest"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/segment"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

type operable interface {
	strategies.Strategy
	Status(context.Context) ([]strategies.Status, error)
	Raise(ctx context.Context, prefix string, floor int64) error
}

// onOperable runs a test for segment and ticket on each database. open stands for a new process.
func onOperable(t *testing.T, test func(t *testing.T, db *gorm.DB, open func() operable, tag string)) {
	for name, build := range map[string]func(*gorm.DB) operable{
		"segment": func(db *gorm.DB) operable { return segment.New(db) },
		"ticket":  func(db *gorm.DB) operable { return ticket.New(db) },
	} {
		t.Run(name, func(t *testing.T) {
			onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
				db := d.Open(t)
				test(t, db, func() operable {
					s := build(db)
					keytest.NewPlugin(t, s) // which closes it
					return s
				}, name+",prefix=order")
			})
		})
	}
}

func TestSQLStatusOnlyReads(t *testing.T) {
	t.Parallel()
	onOperable(t, func(t *testing.T, db *gorm.DB, open func() operable, tag string) {
		list, err := open().Status(t.Context())
		require.NoError(t, err)
		require.Empty(t, list)
		require.False(t, db.Migrator().HasTable("idgen_segments"))

		keytest.TakeBatch(t, keytest.OpenClient(t, segment.New(db), "segment,prefix=order,step=1"), 7)
		keytest.TakeBatch(t, keytest.OpenClient(t, ticket.New(db), "ticket,prefix=order"), 7)
		var before, after []map[string]any
		require.NoError(t, db.Table("idgen_segments").Order("biz_type").Find(&before).Error)
		list, err = open().Status(t.Context())
		require.NoError(t, err)
		require.Equal(t, []strategies.Status{{Sequence: tag, Primary: 1, Class: "1/1", Position: 7}}, list)
		require.NoError(t, db.Table("idgen_segments").Order("biz_type").Find(&after).Error)
		require.Equal(t, before, after)
	})
}

func TestSQLStatusLeavesAUsersTableAsItIs(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		db := d.Open(t)
		require.NoError(t, db.Exec("CREATE TABLE ids (biz_type INT PRIMARY KEY, max_id BIGINT)").Error)
		require.NoError(t, db.Exec("INSERT INTO ids VALUES (101, 5000)").Error)
		s := segment.Config{Table: "ids"}.New(db)
		keytest.NewPlugin(t, s)
		list, err := s.Status(t.Context())
		require.NoError(t, err)
		require.Equal(t, []strategies.Status{{Sequence: "segment,prefix=101", Primary: 1, Position: 5000}}, list)
		columns, err := db.Migrator().ColumnTypes("ids")
		require.NoError(t, err)
		require.Len(t, columns, 2)
	})
}

func TestNoRoomIsLeftInASequenceThatWasExhaustedBeforeItsFirstKey(t *testing.T) {
	t.Parallel()
	onOperable(t, func(t *testing.T, _ *gorm.DB, open func() operable, tag string) {
		require.NoError(t, open().Raise(t.Context(), "order", 5000))
		p := keytest.NewPlugin(t, open())
		_, err := keytest.OpenSequence(t, p, tag+",end=1000").Next(t.Context())
		require.ErrorIs(t, err, strategies.ErrExhausted)
		require.Zero(t, p.Stats()[0].Room)
	})
}

func TestSQLRaiseCreatesAndNeverLowers(t *testing.T) {
	t.Parallel()
	onOperable(t, func(t *testing.T, _ *gorm.DB, open func() operable, tag string) {
		require.NoError(t, open().Raise(t.Context(), "order", 5000))
		keys := keytest.OpenClient(t, open(), tag+",step=1")
		require.InDelta(t, 5002, keytest.NextKey(t, keys), 1)
		require.NoError(t, open().Raise(t.Context(), "order", 10))
		require.InDelta(t, 5003, keytest.NextKey(t, keys), 1)
		require.NoError(t, open().Raise(t.Context(), "order", 9000))
		require.EqualValues(t, 9001, keytest.NextKey(t, keys))

		for _, prefix := range []string{"", "table=order", "segment,prefix=order"} {
			require.ErrorContains(t, open().Raise(t.Context(), prefix, 1), "is not a prefix")
		}
		for _, floor := range []int64{-1, math.MaxInt64} {
			require.ErrorContains(t, open().Raise(t.Context(), "order", floor), "is not between")
		}
	})
}

func TestSQLRaiseOutlastsAGiveBack(t *testing.T) {
	t.Parallel()
	onOperable(t, func(t *testing.T, _ *gorm.DB, open func() operable, tag string) {
		closing := keytest.NewPlugin(t, open())
		require.EqualValues(t, 1, keytest.NextKey(t, keytest.OpenSequence(t, closing, tag+",step=1000")))
		require.NoError(t, open().Raise(t.Context(), "order", 500))
		require.NoError(t, closing.Close())
		require.Greater(t, keytest.TakeBatch(t, keytest.OpenClient(t, open(), tag), 2)[0], int64(500))
	})
}

func TestSQLRaiseOutlastsAGiveBackInATableThatRefusesNotes(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t, testenv.Postgres).Open(t)
	require.NoError(t, db.Exec("CREATE TABLE idgen_segments (biz_type TEXT PRIMARY KEY, max_id BIGINT, owner TEXT NOT NULL)").Error)
	require.NoError(t, db.Exec("INSERT INTO idgen_segments VALUES ('order', 0, 'shop')").Error)
	s := segment.New(db)
	closing := keytest.NewPlugin(t, s)
	require.EqualValues(t, 1, keytest.NextKey(t, keytest.OpenSequence(t, closing, "segment,prefix=order,step=1000")))
	require.NoError(t, s.Raise(t.Context(), "order", 500))
	require.NoError(t, closing.Close())
	require.Greater(t, keytest.NextKey(t, keytest.OpenClient(t, segment.New(db), "segment,prefix=order")), int64(500))
}

func TestSQLRaiseBesideWriters(t *testing.T) {
	t.Parallel()
	onOperable(t, func(t *testing.T, _ *gorm.DB, open func() operable, tag string) {
		var writers sync.WaitGroup
		taken := make([][]int64, 3)
		for i := range taken {
			seq := keytest.OpenClient(t, open(), tag+",step=1")
			writers.Go(func() {
				for range 100 {
					key, err := seq.Next(t.Context())
					assert.NoError(t, err)
					taken[i] = append(taken[i], key)
				}
			})
		}
		operator, seq := open(), keytest.OpenClient(t, open(), tag+",step=1")
		var own []int64
		for floor := int64(50); floor < 1000; floor += 50 {
			require.NoError(t, operator.Raise(t.Context(), "order", floor))
			own = append(own, keytest.NextKey(t, seq))
			require.Greater(t, own[len(own)-1], floor)
		}
		writers.Wait()
		keytest.RequireDistinct(t, slices.Concat(append(taken, own)...))
	})
}

func TestSQLRaiseReachesEveryPrimary(t *testing.T) {
	dbs := []*gorm.DB{testenv.NewDatabase(t, testenv.SQLite).Open(t), testenv.NewDatabase(t, testenv.SQLite).Open(t)}
	s := segment.New(dbs...)
	keys := keytest.OpenClient(t, s, "segment,prefix=order,step=1")
	keytest.TakeSingleKeys(t, keys, 2)
	require.NoError(t, s.Raise(t.Context(), "order", 700))
	list, err := s.Status(t.Context())
	require.NoError(t, err)
	require.Equal(t, []strategies.Status{
		{Sequence: "segment,prefix=order", Primary: 1, Class: "1/2", Position: 700},
		{Sequence: "segment,prefix=order", Primary: 2, Class: "2/2", Position: 700},
	}, list)
	require.Greater(t, slices.Min(keytest.TakeSingleKeys(t, keys, 4)), int64(700))

	require.NoError(t, testenv.Pool(t, dbs[0]).Close())
	require.ErrorContains(t, s.Raise(t.Context(), "order", 900), "primary 1")
	list, err = s.Status(t.Context())
	require.ErrorContains(t, err, "primary 1")
	require.Equal(t, []strategies.Status{{Sequence: "segment,prefix=order", Primary: 2, Class: "2/2", Position: 900}}, list)
}
