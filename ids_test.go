package idgen_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"hash/crc32"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/oklog/ulid/v2"
	"github.com/stretchr/testify/require"
	"go.jetify.com/typeid"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

func onAll(t *testing.T, test func(*testing.T, *gorm.DB, *idgen.Plugin)) {
	for _, kind := range testenv.All {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			db := testenv.NewDatabase(t, kind).Open(t)
			ids := newPlugin(t, idgen.Config{}, segment.New(db))
			require.NoError(t, db.Use(ids))
			test(t, db, ids)
		})
	}
}

func TestULIDsAndTypeIDsThroughEveryCreatePath(t *testing.T) {
	t.Parallel()
	type Session struct {
		ID        ulid.ULID `gorm:"size:16" idgen:"ulid"`
		AccountID string    `gorm:"size:40"`
	}
	type Account struct {
		ID       string         `gorm:"size:40" idgen:"typeid,prefix=user_account"`
		Text     string         `idgen:"ulid"`
		Bare     sql.NullString `idgen:"typeid"`
		Pointer  *ulid.ULID     `idgen:"ulid"`
		AsUUID   uuid.UUID      `gorm:"type:char(36)" idgen:"ulid"`
		Bytes    []byte         `idgen:"ulid"`
		Email    string         `gorm:"size:20;unique"`
		Sessions []Session
	}
	onAll(t, func(t *testing.T, db *gorm.DB, _ *idgen.Plugin) {
		require.NoError(t, db.AutoMigrate(&Account{}, &Session{}))
		rows := make([]Account, 200)
		for i := range rows {
			rows[i] = Account{Email: fmt.Sprint(i), Sessions: make([]Session, 1)}
		}
		require.NoError(t, errors.Join(db.Create(&rows[0]).Error, db.CreateInBatches(rows[1:100], 30).Error, db.Save(rows[100:]).Error))
		var stored []Account
		require.NoError(t, db.Preload("Sessions").Order("text").Find(&stored).Error)
		require.Equal(t, rows, stored)
		require.True(t, slices.IsSortedFunc(rows, func(a, b Account) int { return strings.Compare(a.ID, b.ID) }))

		for _, row := range rows {
			typed, typedErr := typeid.FromString(row.ID)
			bare, bareErr := typeid.FromString(row.Bare.String)
			text, textErr := ulid.ParseStrict(row.Text)
			require.NoError(t, errors.Join(typedErr, bareErr, textErr))
			require.Equal(t, []string{"user_account", ""}, []string{typed.Prefix(), bare.Prefix()})
			require.EqualValues(t, 7, uuid.MustParse(typed.UUID()).Version())
			for _, id := range []ulid.ULID{text, *row.Pointer, ulid.ULID(row.AsUUID), ulid.ULID(row.Bytes), row.Sessions[0].ID} {
				require.WithinDuration(t, time.Now(), id.Timestamp(), time.Hour)
			}
		}

		again, asMap := Account{Email: "7"}, map[string]any{"email": "map"}
		require.NoError(t, errors.Join(db.Clauses(clause.OnConflict{DoNothing: true}).Create(&again).Error, db.Model(&Account{}).Create(asMap).Error))
		require.Equal(t, rows[7].ID, again.ID)
		require.Equal(t, rows[7].Pointer, again.Pointer)
		require.NoError(t, db.Take(&Account{}, "id = ? AND pointer = ?", asMap["id"], asMap["pointer"]).Error)
	})
}

func TestMistakesWithULIDsAndTypeIDs(t *testing.T) {
	t.Parallel()
	type standardUUID [16]byte // without Scan and Value, like that of Go 1.27
	db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
	require.NoError(t, db.Use(newPlugin(t, idgen.Config{})))
	text := reflect.TypeFor[string]()
	for _, c := range []struct {
		field        reflect.Type
		tag, message string
	}{
		{text, "typeid,prefix=User", "lower-case letters"},
		{text, "typeid,prefix=user_", "a letter at each end"},
		{text, "typeid,prefix=user2", "lower-case letters"},
		{text, "typeid,prefix=" + strings.Repeat("a", 64), "up to 63"},
		{text, "ulid,prefix=a", "ulid takes assign"},
		{reflect.TypeFor[uuid.UUID](), "typeid,prefix=user", "needs a string field"},
		{reflect.TypeFor[int64](), "ulid", "cannot hold a ULID"},
		{reflect.TypeFor[standardUUID](), "uuid", "has no Value method (use"},
	} {
		model := reflect.StructOf([]reflect.StructField{{Name: "ID", Type: c.field, Tag: reflect.StructTag(fmt.Sprintf("idgen:%q", c.tag))}})
		require.ErrorContains(t, idgen.Validate(db, reflect.New(model).Interface()), c.message, c.tag)
	}
}

func TestTextShardKeys(t *testing.T) {
	t.Parallel()
	type Customer struct {
		ID    int64 `idgen:"segment,shard=Email,shards=16"`
		Email string
	}
	db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
	require.NoError(t, db.Use(newPlugin(t, idgen.Config{}, segment.New(db))))
	rows := []Customer{{Email: "ann@example.com"}, {Email: "0035"}, {Email: "99999999999999999999"}, {}}
	require.NoError(t, idgen.Fill(db, rows))
	crc := func(i int) int64 { return int64(crc32.ChecksumIEEE([]byte(rows[i].Email)) % 16) }
	require.Equal(t, []int64{crc(0), 3, crc(2), 0}, []int64{rows[0].ID % 16, rows[1].ID % 16, rows[2].ID % 16, rows[3].ID % 16})
	require.ErrorContains(t, idgen.Fill(db, &Customer{Email: "-1"}), "not an integer from 0 up")
}

func TestTagOnATypeThatCannotBeEdited(t *testing.T) {
	t.Parallel()
	type Generated struct {
		gorm.Model
		Code    string `gorm:"column:code;size:40"`
		Written int64  `idgen:"segment,prefix=written"`
		Late    int64
	}
	type Extended struct {
		Generated
		Extra string
	}
	type Bystander struct{ gorm.Model }
	onAll(t, func(t *testing.T, db *gorm.DB, ids *idgen.Plugin) {
		require.NoError(t, errors.Join(ids.Tag(&Generated{}, "ID", "segment,start=500,step=1"), ids.Tag(Generated{}, "code", "typeid,prefix=gen"),
			ids.Tag(&Generated{}, "Written", "Segment; prefix:written")))
		for message, err := range map[string]error{
			"has the tag \"segment,prefix=written\"": ids.Tag(&Generated{}, "Written", "uuid"),
			"has the tag \"segment,start=500":        ids.Tag(&Generated{}, "ID", "segment"),
			`unknown option "prefx"`:                 ids.Tag(&Generated{}, "Late", "segment,prefx=a"),
			"cannot hold a UUID":                     ids.Tag(&Generated{}, "Late", "uuid"),
			`no field "Missing"`:                     ids.Tag(&Generated{}, "Missing", "uuid"),
		} {
			require.ErrorIs(t, err, idgen.ErrInvalidTag, message)
			require.ErrorContains(t, err, message)
		}
		require.ErrorContains(t, ids.Tag(nil, "ID", "uuid"), "needs a model")

		require.NoError(t, db.AutoMigrate(&Generated{}, &Extended{}, &Bystander{}))
		row, extended, bystander := Generated{}, Extended{}, Bystander{}
		require.NoError(t, errors.Join(db.Create(&row).Error, db.Create(&extended).Error, db.Create(&bystander).Error))
		require.Equal(t, []uint{500, 501, 1}, []uint{row.ID, extended.ID, bystander.ID})
		require.Regexp(t, "^gen_", row.Code)
		require.Zero(t, row.Late)
		require.ErrorContains(t, ids.Tag(&Generated{}, "Late", "segment"), "has been used")
		require.ErrorContains(t, ids.Tag(&Bystander{}, "ID", "segment"), "has been used")
	})
}

// regional has an option of its own, and makes keys without I/O.
type regional struct{ last int64 }

func (*regional) Name() string { return "regional" }

func (r *regional) Open(spec strategies.Spec) (strategies.Source, error) {
	base := map[string]int64{"eu": 100, "us": 120}[spec.Options["region"]]
	local := func(n int64) (strategies.Block, bool) {
		r.last += n
		return strategies.Block{First: base + r.last - n + 1, Count: n}, false
	}
	return strategies.Source{Options: []string{"prefix", "region"}, Local: local, Reserve: func(_ context.Context, req strategies.Request) (strategies.Block, error) {
		block, _ := local(req.Count)
		return block, nil
	}}, nil
}

func TestOwnStrategyGetsItsOptionsAndKeepsToTheField(t *testing.T) {
	t.Parallel()
	type Tiny struct {
		EU int8 `idgen:"regional,prefix=tiny,region=eu"`
		US int8 `idgen:"regional,prefix=tiny,region=us"`
	}
	db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
	require.NoError(t, db.Use(newPlugin(t, idgen.Config{}, &regional{})))
	rows := make([]Tiny, 3)
	require.NoError(t, idgen.Fill(db, rows))
	require.Equal(t, Tiny{103, 126}, rows[2])
	require.ErrorIs(t, idgen.Fill(db, &Tiny{}), idgen.ErrExhausted)
}
