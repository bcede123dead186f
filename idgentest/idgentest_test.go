package idgentest_test

import (
	"errors"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/oklog/ulid/v2"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/idgentest"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
)

type Everything struct {
	ID      int64  `idgen:"segment,step=500"`
	Ticket  int32  `idgen:"ticket,prefix=ticket,start=100"`
	Redis   int64  `idgen:"redis,prefix=order,shard=Tenant,shards=16"`
	Incr    int64  `idgen:"redis,mode=incr"`
	Counter int64  `idgen:"redis,mode=counter"`
	Flake   int64  `idgen:"snowflake"`
	Invoice string `idgen:"gapless,scope=Tenant,format=INV-%04d"`
	Scoped  int64  `idgen:"segment,prefix=scoped,scope=Tenant"`
	V7      string `idgen:"uuid"`
	V4      string `idgen:"uuid,version=4"`
	ULID    string `idgen:"ulid"`
	TypeID  string `idgen:"typeid,prefix=user"`
	Tenant  int64
}

func open(t *testing.T) (*gorm.DB, *idgen.Plugin) {
	db, ids := testenv.NewDatabase(t, testenv.SQLite).Open(t), idgentest.New(t)
	require.NoError(t, errors.Join(db.Use(ids), db.AutoMigrate(&Everything{})))
	return db, ids
}

func TestEveryTagGivesTheSameKeysInEveryRun(t *testing.T) {
	run := func() []Everything {
		db, _ := open(t)
		rows := []Everything{{Tenant: 3}, {Tenant: 3}, {Tenant: 4}}
		require.NoError(t, errors.Join(db.Create(&rows[0]).Error, db.Create(rows[1:]).Error))
		return rows
	}
	rows := run()
	require.Equal(t, rows, run())
	second := rows[1]
	require.Equal(t, []int64{2, 101, 3, 2, 2}, []int64{second.ID, int64(second.Ticket), second.Redis % 16, second.Counter, second.Scoped})
	require.Equal(t, "INV-0002", second.Invoice)
	require.NotEqual(t, rows[0].V4, second.V4)
	require.Less(t, rows[0].ULID, second.ULID)

	flake, flakeErr := snowflake.New(nil).Decode(second.Flake)
	redis, redisErr := redisid.New().Decode(second.Redis)
	require.NoError(t, errors.Join(flakeErr, redisErr))
	for _, stamped := range []time.Time{flake.Time, redis.Time, ulid.MustParse(second.ULID).Timestamp(), time.Unix(uuid.MustParse(second.V7).Time().UnixTime())} {
		require.WithinDuration(t, time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC), stamped, time.Second)
	}
}

func TestMistakesInTagsShowAsInProduction(t *testing.T) {
	type Narrow struct {
		ID int32 `idgen:"redis,prefix=order"`
	}
	db, _ := open(t)
	require.ErrorIs(t, idgen.Validate(db, &Narrow{}), idgen.ErrInvalidTag)
}

func TestFail(t *testing.T) {
	type Token struct {
		ID string `idgen:"ulid"`
	}
	db, ids := open(t)
	require.NoError(t, db.Create(&Everything{}).Error)
	cause := errors.New("no route to host")
	idgentest.Fail(t, ids, cause)
	for _, err := range []error{db.Create(&Everything{}).Error, idgen.Fill(db, &Token{}), ids.Ready(t.Context())} {
		require.ErrorIs(t, err, idgen.ErrUnavailable)
		require.ErrorIs(t, err, cause)
	}
	idgentest.Fail(t, ids, nil)
	var row Everything
	require.NoError(t, db.Create(&row).Error)
	require.EqualValues(t, 2, row.ID)
}

func TestRaiseCounterSkipsNoNumber(t *testing.T) {
	db, ids := open(t)
	for i, floor := range []int64{500, 200} {
		value := Everything{ID: floor, Ticket: int32(floor), Counter: floor, Scoped: floor, Tenant: 3}
		for _, name := range []string{"ID", "Ticket", "Counter", "Scoped"} {
			require.NoError(t, idgen.RaiseCounter(db, &value, name))
		}
		row, expected := Everything{Tenant: 3}, int64(501+i)
		require.NoError(t, db.Create(&row).Error)
		require.Equal(t, []int64{expected, expected, expected, expected}, []int64{row.ID, int64(row.Ticket), row.Counter, row.Scoped})
	}
	idgentest.Fail(t, ids, errors.New("no route to host"))
	require.ErrorIs(t, idgen.RaiseCounter(db, &Everything{ID: 900}, "ID"), idgen.ErrUnavailable)
}
