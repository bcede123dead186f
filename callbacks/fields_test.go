package callbacks_test

import (
	"database/sql"
	"database/sql/driver"
	"fmt"
	"reflect"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
)

type (
	namedInt    int64
	namedString string
	scanned     struct{ n int64 }
)

func (s *scanned) Scan(src any) error {
	_, err := fmt.Sscan(fmt.Sprint(src), &s.n)
	return err
}

func (s scanned) Value() (driver.Value, error) { return s.n, nil }

func TestIntegerFieldTypes(t *testing.T) {
	t.Parallel()
	type Kinds struct {
		ID      uint64           `idgen:"segment,prefix=a,start=100"`
		Int     int              `idgen:"segment,prefix=b,start=100"`
		Int8    int8             `idgen:"segment,prefix=c,start=100"`
		Uint16  uint16           `idgen:"segment,prefix=d,start=100"`
		Int32   int32            `idgen:"ticket,prefix=e,start=100"`
		Named   namedInt         `idgen:"segment,prefix=f,start=100"`
		Nil     *int64           `idgen:"segment,prefix=g,start=100"`
		Zero    *int64           `idgen:"segment,prefix=h,start=100"`
		Null    sql.NullInt64    `idgen:"segment,prefix=i,start=100"`
		Null32  sql.NullInt32    `idgen:"segment,prefix=j,start=100"`
		Generic sql.Null[uint32] `idgen:"segment,prefix=k,start=100"`
		Scanner scanned          `idgen:"segment,prefix=l,start=100"`
		Text    string           `idgen:"segment,prefix=m,start=100"`
		Pointer *namedString     `idgen:"segment,prefix=n,start=100,format=N-%05d-100%%"`
		Wrapped sql.NullString   `idgen:"segment,prefix=o,start=100,format=%X"`
	}
	onAll(t, func(f fixture) {
		f.migrate(&Kinds{})
		zero := new(int64)
		row := Kinds{Zero: zero, Null32: sql.NullInt32{Valid: true}}
		f.ok(f.db.Create(&row))
		want := Kinds{
			100, 100, 100, 100, 100, 100, new(int64(100)), new(int64(100)), sql.NullInt64{Int64: 100, Valid: true}, sql.NullInt32{Int32: 100, Valid: true},
			sql.Null[uint32]{V: 100, Valid: true}, scanned{100}, "100", new(namedString("N-00100-100%")), sql.NullString{String: "64", Valid: true},
		}
		var stored Kinds
		f.ok(f.db.First(&stored))
		require.Equal(f, want, row)
		require.Equal(f, want, stored)
		require.Zero(f, *zero)

		kept := []Kinds{{ID: 100}}
		f.ok(f.db.Save(&kept))
		require.Equal(f, want, kept[0], "an upsert reads every type back")
	})
}

func TestUUIDFieldTypes(t *testing.T) {
	t.Parallel()
	type Kinds struct {
		ID      uuid.UUID      `gorm:"type:char(36)" idgen:"uuid,version=3,from=Name"`
		Text    string         `idgen:"uuid,version=3,from=Name"`
		Hex     *string        `idgen:"uuid,version=3,from=Name,format=hex"`
		Bytes   []byte         `idgen:"uuid,version=3,from=Name"`
		Pointer *uuid.UUID     `gorm:"type:char(36)" idgen:"uuid,version=3,from=Name"`
		Null    uuid.NullUUID  `gorm:"type:char(36)" idgen:"uuid,version=3,from=Name"`
		Wrapped sql.NullString `idgen:"uuid,version=3,from=Name,namespace=6ba7b810-9dad-11d1-80b4-00c04fd430c8"`
		Name    string
	}
	id := uuid.MustParse("5df41881-3aed-3515-88a7-2f4a814cf09e") // RFC 9562, appendix A.2
	onAll(t, func(f fixture) {
		f.migrate(&Kinds{})
		row := Kinds{Bytes: []byte{}, Name: "www.example.com"}
		f.ok(f.db.Create(&row))
		want := Kinds{id, id.String(), new("5df418813aed351588a72f4a814cf09e"), id[:], &id, uuid.NullUUID{UUID: id, Valid: true}, sql.NullString{String: id.String(), Valid: true}, row.Name}
		var stored Kinds
		f.ok(f.db.First(&stored))
		require.Equal(f, want, row)
		require.Equal(f, want, stored)
		require.ErrorContains(f, f.db.Create(&Kinds{}).Error, "Name is empty")
	})
}

func TestUUIDVersions(t *testing.T) {
	t.Parallel()
	type Versions struct {
		ID  string    `gorm:"size:36" idgen:"uuid"`
		One uuid.UUID `gorm:"type:char(36)" idgen:"uuid,version=1"`
		Two uuid.UUID `gorm:"type:char(36)" idgen:"uuid,version=4"`
	}
	onAll(t, func(f fixture) {
		f.migrate(&Versions{})
		rows := make([]Versions, 300)
		f.ok(f.db.CreateInBatches(rows, 70))
		var stored []Versions
		f.ok(f.db.Order("id").Find(&stored))
		require.Equal(f, rows, stored, "version 7 rises")
		require.Equal(f, []uuid.Version{7, 1, 4}, []uuid.Version{uuid.MustParse(rows[0].ID).Version(), rows[0].One.Version(), rows[0].Two.Version()})
	})
}

// model returns a pointer to a struct with a tagged field ID and a few others.
func model(fieldType reflect.Type, tags string) any {
	return reflect.New(reflect.StructOf([]reflect.StructField{
		{Name: "ID", Type: fieldType, Tag: reflect.StructTag(tags)},
		{Name: "Name", Type: reflect.TypeFor[string]()},
		{Name: "UserID", Type: reflect.TypeFor[uint32]()},
		{Name: "Price", Type: reflect.TypeFor[float64]()},
	})).Interface()
}

func TestFieldThatCannotHoldItsKeysIsRefusedBeforeAnyIsDrawn(t *testing.T) {
	t.Parallel()
	long, short, text := reflect.TypeFor[int64](), reflect.TypeFor[int32](), reflect.TypeFor[string]()
	onAll(t, func(f fixture) {
		for _, c := range []struct {
			field         reflect.Type
			tags, message string
		}{
			{short, `idgen:"redis,prefix=a"`, "int32 cannot hold the 64-bit keys"},
			{short, `idgen:"redis,prefix=a,mode=counter"`, "int32 cannot hold"},
			{reflect.TypeFor[sql.NullInt32](), `idgen:"snowflake"`, "cannot hold"},
			{short, `idgen:"segment"`, "add prefix="},
			{short, `idgen:"segment,prefix=a,start=3000000000"`, "does not fit"},
			{long, `idgen:"uuid"`, "int64 cannot hold a UUID"},
			{reflect.TypeFor[[16]byte](), `idgen:"uuid"`, "drivers do not accept"},
			{reflect.TypeFor[uuid.UUID](), `idgen:"uuid,format=hex"`, "needs a string field"},
			{reflect.TypeFor[uuid.UUID](), `idgen:"segment"`, "cannot hold an integer key"},
			{reflect.TypeFor[float64](), `idgen:"segment"`, "cannot hold an integer key"},
			{long, `gorm:"->" idgen:"segment"`, "never inserts"},
			{long, `gorm:"-" idgen:"segment"`, "never inserts"},
			{long, `idgen:"segment,format=%d"`, "needs a string field"},
			{text, `idgen:"segment,format=ORD"`, "needs one %d"},
			{text, `idgen:"segment,format=%d%d"`, "needs one %d"},
			{text, `idgen:"segment,format=%c"`, "needs one %d"},
			{long, `idgen:"segment,shard=Price,shards=4"`, "not an integer"},
			{long, `idgen:"segment,shard=Nobody,shards=4"`, "another field"},
			{long, `idgen:"segment,shard=ID,shards=4"`, "another field"},
			{long, `idgen:"segment,shard=UserID"`, "go together"},
			{long, `idgen:"segment,shards=4"`, "go together"},
			{long, `idgen:"segment,shard=UserID,shards=4097"`, "from 1 to 4096"},
			{text, `idgen:"uuid,version=6"`, "is not 1, 3, 4, 5 or 7"},
			{text, `idgen:"uuid,version=5"`, "add from="},
			{text, `idgen:"uuid,from=Name"`, "add version=5"},
			{text, `idgen:"uuid,version=5,from=Price"`, "not text"},
			{text, `idgen:"uuid,version=5,from=Name,namespace=mine"`, "is not dns"},
			{text, `idgen:"uuid,prefix=a"`, `unknown option "prefix"`},
			{long, `idgen:""`, "the tag is empty"},
			{long, `idgen:segment`, "the tag is empty"},
		} {
			value := model(c.field, c.tags)
			for _, err := range []error{idgen.Validate(f.db, value), f.db.Table("things").Create(value).Error} {
				require.ErrorIs(f, err, idgen.ErrInvalidTag, c.tags)
				require.ErrorContains(f, err, "idgen: ID: ", c.tags)
				require.ErrorContains(f, err, c.message, c.tags)
			}
		}
		require.Zero(f, f.reservations())
	})
}

func TestStructTagsAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	on(t, []testenv.Kind{testenv.SQLite}, func(f fixture) {
		for i, tags := range []string{`idgen: "segment"`, `gorm:"primaryKey",idgen:"segment"`, `gorm:"primaryKey";IDGen:"segment"`, `json:"id"idgen:"segment,shard=user_id,shards=1"`} {
			value := model(reflect.TypeFor[int64](), tags)
			require.NoError(f, idgen.Fill(f.db, value))
			require.EqualValues(f, i+1, reflect.ValueOf(value).Elem().Field(0).Int(), tags)
		}
		for _, tags := range []string{`myidgen:"segment"`, `gorm:"comment:from idgen: the plugin"`} {
			value := model(reflect.TypeFor[int64](), tags)
			require.NoError(f, idgen.Fill(f.db, value))
			require.Zero(f, reflect.ValueOf(value).Elem().Field(0).Int(), tags)
		}
	})
}

func TestCounterThatOutgrowsItsField(t *testing.T) {
	t.Parallel()
	type Tiny struct {
		ID int8 `idgen:"segment,prefix=tiny,start=120,step=1000"`
	}
	onAll(t, func(f fixture) {
		f.migrate(&Tiny{})
		rows := make([]Tiny, 8)
		f.ok(f.db.Create(&rows))
		require.EqualValues(f, 127, rows[7].ID)
		require.ErrorIs(f, f.db.Create(&Tiny{}).Error, idgen.ErrExhausted)
		require.EqualValues(f, 8, f.count("tinies"))
	})
}

type Base struct {
	ID int64 `idgen:"segment,start=1000"`
}

func TestEmbedding(t *testing.T) {
	t.Parallel()
	type Standard struct {
		gorm.Model `idgen:"segment,start=1000"`
	}
	type Inherited struct{ *Base }
	type Shadowing struct {
		Base
		ID string `gorm:"size:36" idgen:"uuid"`
	}
	type Keyed struct {
		Code   int64 `gorm:"primaryKey" idgen:"segment"`
		Serial int64 `idgen:"segment,start=1000"`
	}
	type Article struct {
		ID     int64 `gorm:"primaryKey" idgen:"segment,start=1000"`
		Author Base  `gorm:"embedded;embeddedPrefix:author_"`
		Editor Keyed `gorm:"embedded;embeddedPrefix:editor_"`
	}
	type Keyless struct {
		Article `idgen:"segment"`
	}
	type Hidden struct {
		ID     int64
		number int64 `idgen:"segment"`
	}
	onAll(t, func(f fixture) {
		f.migrate(&Standard{}, &Inherited{}, &Shadowing{})
		standard, inherited, shadowing, article := Standard{}, Inherited{}, Shadowing{}, Article{}
		f.ok(f.db.Create(&standard))
		f.ok(f.db.Create(&inherited))
		f.ok(f.db.Create(&shadowing))
		require.NoError(f, idgen.Fill(f.db, &article))
		for _, key := range []int64{int64(standard.ID), inherited.ID, article.ID, article.Editor.Serial} {
			require.GreaterOrEqual(f, key, int64(firstKey))
		}
		f.ok(f.db.First(&Standard{}, standard.ID))
		require.Len(f, shadowing.ID, 36)
		require.Zero(f, shadowing.Base.ID+article.Author.ID+article.Editor.Code)
		require.ErrorContains(f, idgen.Validate(f.db, &Keyless{}), "Keyless.Article: a tag on an embedded struct")
		require.ErrorContains(f, idgen.Validate(f.db, &Hidden{number: 1}), "Hidden.number: GORM never inserts")
	})
}

func TestCachedSchemaIsUntouched(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&User{})
		result := f.db.Create(&User{})
		f.ok(result)
		stmt := gorm.Statement{DB: f.db}
		require.NoError(f, stmt.Parse(&User{}))
		require.Same(f, stmt.Schema, result.Statement.Schema)
		require.True(f, stmt.Schema.PrioritizedPrimaryField.HasDefaultValue)
		require.Len(f, stmt.Schema.FieldsWithDefaultDBValue, 1)
	})
}

func TestShardOption(t *testing.T) {
	t.Parallel()
	type Sharded struct {
		ID    int64  `idgen:"segment,shard=A,shards=16"`
		Redis int64  `idgen:"redis,shard=B,shards=1024"`
		Flake int64  `idgen:"snowflake,shard=C,shards=1000"`
		Text  string `idgen:"ticket,shard=D,shards=3"`
		A     int8
		B     uint64
		C     *int32
		D     sql.NullInt64
	}
	onAll(t, func(f fixture) {
		f.migrate(&Sharded{})
		rows := make([]Sharded, 300)
		for i := range rows {
			rows[i] = Sharded{A: int8(i % 128), B: 1<<64 - 1 - uint64(i), C: new(int32(i * 7)), D: sql.NullInt64{Int64: int64(i), Valid: true}}
		}
		require.NoError(f, idgen.Fill(f.db, rows))
		for i, row := range rows {
			var text int64
			_, err := fmt.Sscan(row.Text, &text)
			require.NoError(f, err)
			require.Equal(f, []int64{int64(row.A % 16), int64(row.B % 1024), int64(*row.C % 1000), int64(i % 3)}, []int64{row.ID % 16, row.Redis % 1024, row.Flake % 1000, text % 3})
		}
		require.ErrorContains(f, f.db.Create(&Sharded{A: -1}).Error, "Sharded.ID: unsupported data: the shard field A is -1")
		require.ErrorContains(f, f.db.Create(&Sharded{}).Error, "the shard field C is <nil>")
		require.Zero(f, f.count("shardeds"))
	})
}
