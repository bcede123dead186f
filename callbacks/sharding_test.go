package callbacks_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen/internal/testenv"
)

// shardingPool behaves like the pool of gorm.io/sharding: db.DB() fails on it, it looks like a
// transaction when none is open, and it refuses a query on orders that has no sharding key.
type shardingPool struct {
	gorm.ConnPool
	t assert.TestingT
}

var (
	logicalTable = regexp.MustCompile("([`\"])orders[`\"]")
	shardingKey  = regexp.MustCompile("[`\"](?:user_)?id[`\"] = ([?$])")
	placeholder  = regexp.MustCompile(`[?$]`)
)

func (p *shardingPool) route(query string, args []any) (string, error) {
	if strings.Contains(query, "SAVEPOINT") {
		return "", errors.New("not implemented")
	}
	if !logicalTable.MatchString(query) || strings.HasPrefix(query, "SHOW") {
		return query, nil
	}
	arg := 1 // of an INSERT: id, user_id, ...
	if !strings.HasPrefix(query, "INSERT") {
		at := shardingKey.FindStringSubmatchIndex(query)
		if at == nil {
			return "", errors.New("sharding key or id required, and use operator =")
		}
		arg = len(placeholder.FindAllString(query[:at[2]], -1))
	}
	key, _ := args[arg].(int64)
	return logicalTable.ReplaceAllString(query, fmt.Sprintf("${1}orders_%d${1}", key%4)), nil
}

func (p *shardingPool) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	query, err := p.route(query, args)
	if err != nil {
		return nil, err
	}
	result, err := p.ConnPool.ExecContext(ctx, query, args...)
	assert.NoError(p.t, err, "the real pool panics when it logs an Exec that failed: %s", query)
	return result, err
}

func (p *shardingPool) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	query, err := p.route(query, args)
	if err != nil {
		return nil, err
	}
	return p.ConnPool.QueryContext(ctx, query, args...)
}

func (p *shardingPool) BeginTx(context.Context, *sql.TxOptions) (gorm.ConnPool, error) { return p, nil }
func (p *shardingPool) Commit() error                                                  { return nil }
func (p *shardingPool) Rollback() error                                                { return nil }

// shard puts the pool around the statements of db, as that plugin does.
func (f fixture) shard(db *gorm.DB) {
	wrap := func(db *gorm.DB) {
		if _, done := db.Statement.ConnPool.(*shardingPool); !done {
			db.Statement.ConnPool = &shardingPool{db.Statement.ConnPool, f}
		}
	}
	require.NoError(f, errors.Join(db.Callback().Create().Before("*").Register("sharding", wrap), db.Callback().Query().Before("*").Register("sharding", wrap)))
}

type Purchase struct {
	ID     int64 `idgen:"segment,shard=UserID,shards=4"`
	UserID int64
	Ref    string `gorm:"size:20;unique"`
	After  error  `gorm:"-"`
}

func (Purchase) TableName() string             { return "orders" }
func (p *Purchase) AfterCreate(*gorm.DB) error { return p.After }

// purchases makes four shards, and returns a handle that routes to them.
func (f fixture) purchases() *gorm.DB {
	for i := range 4 {
		require.NoError(f, f.db.Table(fmt.Sprint("orders_", i)).AutoMigrate(&Purchase{}))
	}
	db := f.Open(f)
	f.use(db, db)
	f.shard(db)
	return db
}

func TestKeysContinueAboveTheShardsOfAShardingPool(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		db, row := f.purchases(), Purchase{UserID: 1}
		f.ok(f.db.Table("orders_0").Create(&Purchase{ID: 70000}))
		require.NoError(f, db.Transaction(func(tx *gorm.DB) error { return tx.Create(&row).Error }))
		require.EqualValues(f, 70001, row.ID)
	})
}

func TestNarrowColumnsUnderAShardingPool(t *testing.T) {
	t.Parallel()
	on(t, testenv.Servers, func(f fixture) {
		f.ok(f.db.Exec("CREATE TABLE orders_0 (id INT PRIMARY KEY)"))
		f.shard(f.db)
		require.ErrorContains(f, f.db.Create(&Purchase{}).Error, "narrower than 64 bits")
	})
}

func TestRowThatAShardingPoolCannotRollBackKeepsItsKey(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		db := f.purchases()
		for _, db := range []*gorm.DB{db, db.Begin()} {
			row := Purchase{UserID: 1, Ref: fmt.Sprint(f.count("orders_1")), After: errRollback}
			require.ErrorIs(f, db.Create(&row).Error, errRollback)
			f.ok(db.Where(&Purchase{UserID: 1, Ref: row.Ref}).Where("id = ?", row.ID).Take(&Purchase{}))
			db.Session(&gorm.Session{}).Commit()
		}
	})
}

func TestFailedInsertUnderAShardingPoolIsAnError(t *testing.T) {
	t.Parallel()
	on(t, []testenv.Kind{testenv.Postgres}, func(f fixture) {
		db := f.purchases()
		f.ok(db.Create(&Purchase{UserID: 1, Ref: "taken"}))
		for name, result := range map[string]*gorm.DB{
			"generated key": db.Create(&Purchase{UserID: 1, Ref: "taken"}),
			"caller's key":  db.Create(&Purchase{ID: 901, UserID: 1, Ref: "taken"}),
			"upsert":        db.Save(&[]Purchase{{ID: 905, UserID: 1, Ref: "taken"}, {UserID: 1}}),
		} {
			require.ErrorContains(f, result.Error, "duplicate key", name)
		}
	})
}

func TestUnderAShardingPool(t *testing.T) {
	t.Parallel()
	type Order struct {
		ID     int64 `idgen:"segment,shard=UserID,shards=4,step=1"`
		UserID int64
		Ref    string `gorm:"size:20;unique"`
	}
	onAll(t, func(f fixture) {
		for i := range 4 {
			require.NoError(f, f.db.Table(fmt.Sprint("orders_", i)).AutoMigrate(&Order{}))
		}
		for i, inTransaction := range []bool{false, true} {
			db := f.Open(f, gorm.Config{SkipDefaultTransaction: inTransaction})
			f.use(db, db)
			f.shard(db)

			user := int64(5 + i)
			first := Order{UserID: user, Ref: "a"}
			if inTransaction {
				require.NoError(f, db.Transaction(func(tx *gorm.DB) error { return tx.Create(&first).Error }))
			} else {
				f.ok(db.Create(&first))
			}
			list := []Order{{UserID: user + 4, Ref: "b"}, {UserID: user, Ref: "a"}}
			f.ok(db.Clauses(clause.OnConflict{DoNothing: true}).Create(&list))
			require.Equal(f, first.ID, list[1].ID)
			for _, order := range list {
				var stored Order
				f.ok(db.Where(&Order{ID: order.ID}).Take(&stored))
				require.Equal(f, order, stored)
			}

			victim := Order{ID: list[0].ID + 8, UserID: user, Ref: "victim"}
			f.ok(f.Open(f).Table(fmt.Sprint("orders_", user%4)).Create(&victim))
			require.ErrorIs(f, db.Save(&[]Order{first, {UserID: user, Ref: "thief"}}).Error, gorm.ErrDuplicatedKey)
			f.ok(db.Where(&victim).Take(&Order{}))
		}
		require.Zero(f, testenv.Pool(f, f.db).Stats().InUse)
	})
}
