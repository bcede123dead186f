package adoption_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

const oldStep = 20

// A peer stands in for another generator. It moves the counter in the row "order" of a table by
// oldStep, and returns the first key of its block.
type peer func(db *gorm.DB, table string) (first int64, err error)

// leaf adds, reads in the same transaction, and takes the numbers below the new value.
func leaf(db *gorm.DB, table string) (first int64, err error) {
	err = db.Transaction(func(tx *gorm.DB) error {
		if err := tx.Exec("UPDATE "+table+" SET max_id = max_id + ? WHERE biz_type = 'order'", oldStep).Error; err != nil {
			return err
		}
		return tx.Raw("SELECT max_id FROM " + table + " WHERE biz_type = 'order'").Scan(&first).Error
	})
	return first - oldStep, err
}

// tinyid moves the counter under an optimistic lock, and takes the numbers above the old value.
func tinyid(db *gorm.DB, table string) (int64, error) {
	before, err := swap(db, table)
	return before + 1, err
}

// hibernatePooled takes the value that it has read as the last key of its block.
func hibernatePooled(db *gorm.DB, table string) (int64, error) {
	before, err := swap(db, table)
	return before - oldStep + 1, err
}

func swap(db *gorm.DB, table string) (before int64, err error) {
	for {
		var row struct{ MaxID, Version int64 }
		if err := db.Table(table).Where("biz_type = 'order'").Take(&row).Error; err != nil {
			return 0, err
		}
		moved := db.Exec("UPDATE "+table+" SET max_id = ?, version = version + 1 WHERE biz_type = 'order' AND max_id = ? AND version = ?",
			row.MaxID+oldStep, row.MaxID, row.Version)
		if moved.Error != nil || moved.RowsAffected == 1 {
			return row.MaxID, moved.Error
		}
	}
}

// keysOf hands out the blocks of one process.
func keysOf(nextBlock func() (int64, error)) func() (int64, error) {
	var next, end int64
	return func() (_ int64, err error) {
		if next == end {
			next, err = nextBlock()
			end = next + oldStep
		}
		next++
		return next - 1, err
	}
}

// The recipe is the same for all: the old generator keeps its counter, and idgen starts far above.
type (
	segmentAbove struct {
		ID   int64 `idgen:"segment,prefix=order,start=1000000000000"`
		Note string
	}
	redisAbove struct {
		ID   int64 `idgen:"redis,mode=counter,prefix=order,start=1000000000000"`
		Note string
	}
)

func segmentRow() (any, *int64) { o := new(segmentAbove); return o, &o.ID }
func redisRow() (any, *int64)   { o := new(redisAbove); return o, &o.ID }

// takeOver deploys, rolls back and deploys again. oldProcess returns the keys of a new process of the
// old version.
func takeOver(t *testing.T, kind testenv.Kind, oldProcess func() func() (int64, error), strategy func() strategies.Strategy, row func() (any, *int64)) {
	f, databases := newFleet(t, testenv.Shared(t, kind))
	startOld := func() *writer {
		next := oldProcess()
		return f.start(func(shard int) (int64, error) {
			key, err := next()
			if err != nil {
				return 0, err
			}
			return f.insert(shard, key)
		}, nil)
	}
	old1, old2 := startOld(), startOld()
	f.step()
	first := f.deploy(databases, strategy(), row)
	f.step()
	first.stop()
	old3 := startOld()
	f.step()
	f.deploy(databases, strategy(), row)
	f.deploy(databases, strategy(), row)
	f.step()
	old1.stop()
	old2.stop()
	old3.stop()
	f.step()
	f.finish()
}

func TestTakeOverFromACounterTable(t *testing.T) {
	t.Parallel()
	for name, reserve := range map[string]peer{"Leaf": leaf, "tinyid": tinyid, "Hibernate": hibernatePooled} {
		t.Run(name, func(t *testing.T) {
			store := testenv.NewDatabase(t, testenv.MySQL).Open(t)
			exec(t, store, "CREATE TABLE old_counters (biz_type VARCHAR(64) PRIMARY KEY, max_id BIGINT, version BIGINT)")
			exec(t, store, "INSERT INTO old_counters VALUES ('order', 5000, 1)")
			exec(t, store, "ALTER TABLE old_counters ADD CHECK (biz_type <> 'order' OR max_id < 999000000000)")
			takeOver(t, testenv.MySQL, func() func() (int64, error) {
				return keysOf(func() (int64, error) { return reserve(store, "old_counters") })
			}, func() strategies.Strategy { return segment.New(store) }, segmentRow)

			// A generator that was forgotten fails before it reaches idgen's keys.
			exec(t, store, "UPDATE old_counters SET max_id = 999000000000 - 1")
			_, err := reserve(store, "old_counters")
			require.ErrorContains(t, err, "constraint")
		})
	}
}

func TestTakeOverFromHibernateOnASequence(t *testing.T) {
	t.Parallel()
	store := testenv.NewDatabase(t, testenv.Postgres).Open(t)
	exec(t, store, "CREATE SEQUENCE orders_seq START 5001 INCREMENT %d", oldStep)
	exec(t, store, "ALTER SEQUENCE orders_seq MAXVALUE 999000000000")
	takeOver(t, testenv.Postgres, func() func() (int64, error) {
		return keysOf(func() (last int64, err error) {
			err = store.Raw("SELECT nextval('orders_seq')").Scan(&last).Error
			return last - oldStep + 1, err
		})
	}, func() strategies.Strategy { return segment.New(store) }, segmentRow)
}

func TestTakeOverFromRedisIncr(t *testing.T) {
	t.Parallel()
	// The second key is the one that mode=counter itself counts in.
	for _, key := range []string{"orders:next", "icr:order"} {
		t.Run(key, func(t *testing.T) {
			store := testenv.StartRedis(t)
			store.Do("SET", key, 5000)
			takeOver(t, testenv.Postgres, func() func() (int64, error) {
				return func() (int64, error) { return store.Client.Incr(context.Background(), key).Result() }
			}, func() strategies.Strategy { return redisid.New(store.Client) }, redisRow)
		})
	}
}

// This is why the recipe does not share the old generator's row.
func TestSharingARowRepeatsKeys(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		reserve  peer
		repeated int64
	}{"Leaf": {leaf, 1}, "Hibernate": {hibernatePooled, oldStep}, "tinyid": {tinyid, 0}} {
		t.Run(name, func(t *testing.T) {
			store := testenv.NewDatabase(t, testenv.SQLite).Open(t)
			ids := idgen.New(segment.New(store))
			sequence, err := ids.Sequence("segment,prefix=order,step=1")
			require.NoError(t, err)
			ours := make([]int64, 100)
			require.NoError(t, errors.Join(sequence.NextN(t.Context(), ours), ids.Close()))
			theirFirst, err := c.reserve(store, "idgen_segments")
			require.NoError(t, err)
			require.Equal(t, c.repeated, ours[len(ours)-1]-theirFirst+1)
		})
	}
}
