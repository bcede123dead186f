package field

import (
	"database/sql"
	"math"
	"reflect"
	"strconv"
	"testing"

	"github.com/google/uuid"
	"github.com/oklog/ulid/v2"
	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/internal/uuidgen"
)

func formatKey(key int64) string { return "N" + strconv.FormatInt(key, 10) }

func requireInteger[T any](t *testing.T, expected T, expectedMaxKey int64) {
	t.Helper()
	set, maxKey, err := newIntegerSetter(reflect.TypeFor[T](), formatKey)
	require.NoError(t, err)
	var actual T
	require.NoError(t, set(reflect.ValueOf(&actual).Elem(), 65))
	require.Equal(t, expected, actual)
	require.Equal(t, expectedMaxKey, maxKey)
}

func TestIntegerKnowsEachTypesLimit(t *testing.T) {
	type named uint16
	requireInteger(t, int8(65), math.MaxInt8)
	requireInteger(t, named(65), math.MaxUint16)
	requireInteger(t, uint64(65), math.MaxInt64)
	requireInteger(t, new(new(int32(65))), math.MaxInt32)
	requireInteger(t, sql.NullInt16{Int16: 65, Valid: true}, math.MaxInt16)
	requireInteger(t, "N65", math.MaxInt64) // and not the rune A
	requireInteger(t, sql.NullString{String: "N65", Valid: true}, math.MaxInt64)
}

func TestPointerIsReplacedSinceRowsMayShareIt(t *testing.T) {
	set, _, err := newIntegerSetter(reflect.TypeFor[*int64](), nil)
	require.NoError(t, err)
	shared := new(int64)
	field := shared
	require.NoError(t, set(reflect.ValueOf(&field).Elem(), 7))
	require.Equal(t, []int64{7, 0}, []int64{*field, *shared})
}

var id = uuid.MustParse("0189abcd-ef01-7345-a789-0123456789ab")

func requireID[T any](t *testing.T, expected T) {
	t.Helper()
	set, err := newIDSetter(reflect.TypeFor[T](), "an id", func(k uuidgen.Key) string { return k.Hex(false) })
	require.NoError(t, err)
	var actual T
	require.NoError(t, set(reflect.ValueOf(&actual).Elem(), uuidgen.KeyOf(id)))
	require.Equal(t, expected, actual)
}

func TestIDGoesIntoTextAndBytes(t *testing.T) {
	requireID(t, "0189abcdef017345a7890123456789ab")
	requireID(t, id[:])
	requireID(t, &id)
	requireID(t, uuid.NullUUID{UUID: id, Valid: true})
	requireID(t, ulid.ULID(id))
	requireID(t, sql.Null[ulid.ULID]{V: ulid.ULID(id), Valid: true})
}

func TestTypesThatCannotHoldAKey(t *testing.T) {
	type loop *loop
	for _, field := range []reflect.Type{reflect.TypeFor[float64](), reflect.TypeFor[sql.NullBool](), reflect.TypeFor[[8]byte](), reflect.TypeFor[loop]()} {
		_, _, err := newIntegerSetter(field, formatKey)
		require.ErrorContains(t, err, "cannot hold an integer key")
		_, err = newIDSetter(field, "an id", nil)
		require.ErrorContains(t, err, "cannot hold an id")
	}
}
