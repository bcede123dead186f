package callbacks_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/glebarez/sqlite"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/plugin/dbresolver"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
)

type Hooked struct {
	ID     int64 `idgen:"segment,start=1000"`
	Seen   int64
	Before func(*Hooked) error `gorm:"-"`
	After  error               `gorm:"-"`
}

func (h *Hooked) BeforeCreate(*gorm.DB) error {
	if h.Seen = h.ID; h.Before != nil {
		return h.Before(h)
	}
	return nil
}

func (h *Hooked) AfterCreate(*gorm.DB) error { return h.After }

func TestHooksSeeTheKeyUnderEveryConfig(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&Hooked{}, &User{}, &Pet{})
		for i, config := range []gorm.Config{{}, {SkipDefaultTransaction: true}, {PrepareStmt: true}, {CreateBatchSize: 1, TranslateError: true}} {
			db := f.Open(f, config)
			f.use(db, db)
			rows := make([]Hooked, 2)
			f.ok(db.Create(&rows))
			for _, row := range rows {
				require.GreaterOrEqual(f, row.Seen, int64(firstKey))
				f.ok(db.First(&Hooked{}, "id = ? AND seen = id", row.ID))
			}
			list := users("shared", fmt.Sprint(i))
			list[0].Pets = []Pet{{}}
			f.ok(db.Clauses(clause.OnConflict{DoNothing: true}).Create(&list))
			f.requireOwnRows(list...)
		}
	})
}

// A key from Redis is ordered before BEGIN and collected after it.
func TestKeyThatOverlapsWithBegin(t *testing.T) {
	t.Parallel()
	type Ordered struct {
		ID   int64 `idgen:"redis"`
		Name string
	}
	onAll(t, func(f fixture) {
		f.migrate(&Ordered{})
		db, row, seen := f.Open(f), Ordered{}, int64(0)
		require.NoError(f, db.Callback().Create().Before("gorm:before_create").Register("audit", func(*gorm.DB) { seen = row.ID }))
		f.use(db, db)
		f.ok(db.Create(&row))
		require.Equal(f, row.ID, seen)
		f.ok(db.First(&Ordered{}, "id = ?", seen))

		pool := testenv.Pool(f, db)
		require.Zero(f, pool.Stats().InUse)
		require.NoError(f, pool.Close())
		row.ID = 0
		require.ErrorContains(f, db.Create(&row).Error, "database is closed")
		require.Zero(f, row.ID)
	})
}

func TestDBResolverInEitherOrder(t *testing.T) {
	t.Parallel()
	for _, resolverFirst := range []bool{true, false} {
		t.Run(fmt.Sprint("resolver first ", resolverFirst), func(t *testing.T) {
			onAll(t, func(f fixture) {
				// The base database is the store. Users live in a source, whose replica is empty.
				db, source, replica := f.Open(f), testenv.NewDatabase(f, f.Kind), testenv.NewDatabase(f, f.Kind)
				f.db = source.Open(f)
				f.migrate(&User{}, &Pet{})
				f.ok(f.db.Create(&User{ID: 5000, Email: "old"}))
				resolver := dbresolver.Register(dbresolver.Config{
					Sources:  []gorm.Dialector{source.Over(testenv.Pool(f, f.db))},
					Replicas: []gorm.Dialector{replica.Over(testenv.Pool(f, replica.Open(f)))},
				})
				if resolverFirst {
					require.NoError(f, db.Use(resolver))
				}
				if f.use(db, db); !resolverFirst {
					require.NoError(f, db.Use(resolver))
				}
				list := users("a", "old")
				f.ok(db.Session(&gorm.Session{SkipDefaultTransaction: true}).Clauses(clause.OnConflict{DoNothing: true}).Create(&list))
				require.Equal(f, []int64{5001, 5000}, []int64{list[0].ID, list[1].ID})
				f.requireOwnRows(list...)
				require.False(f, f.db.Migrator().HasTable("idgen_segments"))
			})
		})
	}
}

type Parcel struct {
	ID    int64  `idgen:"segment"`
	Stamp int64  `idgen:"snowflake"`
	Label string `idgen:"ticket,shard=Zone,shards=4"`
	Zone  int
	Items []Item
}

type Item struct {
	ID       int64 `idgen:"segment,prefix=item"`
	ParcelID int64
}

func TestTransactionsOnASmallPoolAllFinish(t *testing.T) {
	t.Parallel()
	for _, size := range []int{4, 1} {
		t.Run(fmt.Sprint("pool of ", size), func(t *testing.T) {
			onAll(t, func(f fixture) {
				f.migrate(&Parcel{}, &Item{})
				testenv.Pool(f, f.db).SetMaxOpenConns(size)
				// Only a hang may fail. SQLite serves one at a time, which the race detector makes slow.
				ctx, cancel := context.WithTimeout(f.Context(), time.Minute)
				defer cancel()
				db := f.db.WithContext(ctx)
				var callers sync.WaitGroup
				for range 16 {
					callers.Go(func() {
						assert.NoError(f, db.Transaction(func(tx *gorm.DB) error {
							return errors.Join(tx.Create(&Parcel{Items: make([]Item, 3)}).Error, tx.CreateInBatches(make([]Parcel, 5), 2).Error)
						}))
						assert.NoError(f, db.Create(&Parcel{Items: make([]Item, 1)}).Error)
					})
				}
				callers.Wait()
				require.EqualValues(f, 16*7, f.count("parcels"))
				require.EqualValues(f, 16*4, f.count("items"))
				for _, column := range []string{"stamp", "label"} {
					var distinct int64
					f.ok(f.db.Table("parcels").Distinct(column).Count(&distinct))
					require.EqualValues(f, 16*7, distinct)
				}
			})
		})
	}
}

func TestSQLiteCachesNothingThatARollbackTakesBack(t *testing.T) {
	t.Parallel()
	on(t, []testenv.Kind{testenv.SQLite}, func(f fixture) {
		f.migrate(&Parcel{}, &Item{})
		other := f.Open(f)
		f.use(other, f.db) // the same file through another handle
		require.Error(f, f.db.Transaction(func(tx *gorm.DB) error {
			f.ok(tx.Create(&Parcel{}))
			return errors.New("roll back")
		}))
		for range 5 {
			for _, db := range []*gorm.DB{other, f.db} {
				require.NoError(f, db.Transaction(func(tx *gorm.DB) error { return tx.Create(make([]Parcel, 2)).Error }))
			}
		}
		var distinct int64
		f.ok(f.db.Table("parcels").Distinct("stamp").Count(&distinct))
		require.EqualValues(f, 20, distinct)
		for _, stats := range f.ids.Stats() {
			require.Zero(f, stats.Cached)
		}
	})
}

func TestSQLiteInMemoryStaysOneDatabase(t *testing.T) {
	t.Parallel()
	f := fixture{T: t, db: testenv.Open(t, sqlite.Open(":memory:"))}
	f.ids = f.use(f.db, f.db)
	f.migrate(&Parcel{}, &Item{})
	seq, err := f.ids.Sequence("segment")
	require.NoError(t, err)
	for range 100 {
		require.NoError(t, seq.NextN(t.Context(), make([]int64, 400)))
		f.ok(f.db.Create(&Parcel{Items: make([]Item, 2)}))
	}
	require.EqualValues(t, 100, f.count("parcels"))
	require.Equal(t, 1, testenv.Pool(t, f.db).Stats().OpenConnections)
}

func TestEarlierErrorIsLeftAlone(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		earlier, user := errors.New("earlier"), User{}
		db := f.db.Session(&gorm.Session{})
		db.Error = earlier
		require.Same(f, earlier, db.Create(&user).Error)
		require.Zero(f, user.ID)
		require.Zero(f, f.reservations())
	})
}

func TestUntaggedModelKeepsItsSQL(t *testing.T) {
	t.Parallel()
	type Note struct {
		ID      int64
		PlainID int64
	}
	type Plain struct {
		ID    int64  `idgen:"-"`
		Name  string `gorm:"size:20;unique"`
		Notes []Note
	}
	onAll(t, func(f fixture) {
		var logs [2][]string
		for i, plugin := range []bool{false, true} {
			require.NoError(f, f.db.Migrator().DropTable(&Note{}, &Plain{}))
			f.migrate(&Plain{}, &Note{})
			db, log := f.spied(plugin)
			f.ok(db.Create(&Plain{Name: "a", Notes: make([]Note, 2)}))
			f.ok(db.Save(&[]Plain{{Name: "b"}, {ID: 1, Name: "c"}}))
			f.ok(db.Select("Name").Clauses(clause.OnConflict{DoNothing: true}).Create(&Plain{Name: "b"}))
			f.ok(db.Model(&Plain{}).Create(map[string]any{"name": "d"}))
			logs[i] = log.take()
		}
		require.Len(f, logs[0], 5)
		require.Equal(f, logs[0], logs[1])
	})
}

func TestQueriesThatEachCreateCosts(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&User{}, &Pet{})
		db, log := f.spied(true)
		first := User{Pets: make([]Pet, 1)}
		f.ok(db.Create(&first))
		log.take()

		f.ok(db.Create(users("a", "b")))
		require.Equal(f, []string{"INSERT"}, log.verbs())
		f.ok(db.Create(&User{Email: "c", Pets: make([]Pet, 3)}))
		require.Equal(f, []string{"INSERT", "INSERT"}, log.verbs(), "new children need no upsert")
		f.ok(db.Save(first.Pets))
		require.Equal(f, []string{"INSERT"}, log.verbs(), "nothing was generated")
		f.ok(db.Save(append(first.Pets, Pet{})))
		if f.Kind == testenv.SQLite || f.Kind == testenv.Postgres {
			require.Equal(f, []string{"SELECT", "INSERT"}, log.verbs(), "after the guard the outcome is certain")
		} else {
			require.Equal(f, []string{"INSERT", "SELECT"}, log.verbs(), "any index could have conflicted")
		}
		for name, clauses := range f.upserts() {
			if strings.Contains(name, "IGNORE") || strings.Contains(name, "Where") && f.Kind != testenv.MySQL {
				continue // a skipped row leaves no trace
			}
			f.ok(db.Clauses(clauses...).Create(users(name+" 1", name+" 2")))
			require.Equal(f, []string{"INSERT"}, log.verbs(), "%s: no row met another", name)
		}
	})
}

func TestClosedPluginInsertsNothing(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		type Token struct {
			ID string `gorm:"size:36" idgen:"uuid"`
		}
		f.migrate(&User{}, &Token{})
		require.NoError(f, f.ids.Close())
		require.ErrorIs(f, f.db.Create(&User{}).Error, idgen.ErrClosed)
		require.ErrorIs(f, f.db.Create(&Token{}).Error, idgen.ErrClosed)
		require.Zero(f, f.count("users")+f.count("tokens"))
	})
}
