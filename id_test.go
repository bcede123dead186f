package idgen_test

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

func ExampleID() {
	type Order struct {
		ID    idgen.ID `idgen:"snowflake"`
		Items []idgen.ID
	}
	text, err := json.Marshal(Order{ID: 1<<62 + 1, Items: []idgen.ID{7, 8}})
	check(err)
	fmt.Println(string(text))
	// Output: {"ID":"4611686018427387905","Items":["7","8"]}
}

func TestIDTravelsAsText(t *testing.T) {
	t.Parallel()
	type message struct {
		Key, Least    idgen.ID
		Some, None    *idgen.ID
		List          []idgen.ID
		ByKey         map[idgen.ID]idgen.ID `xml:"-"`
		WithOldOption idgen.ID              `json:",string"`
	}
	sent := message{math.MaxInt64, math.MinInt64, new(idgen.ID(0)), nil, []idgen.ID{1, -2}, map[idgen.ID]idgen.ID{1<<53 + 1: 3}, 4}
	text, err := json.Marshal(sent)
	require.NoError(t, err)
	require.JSONEq(t, `{"Key": "9223372036854775807", "Least": "-9223372036854775808", "Some": "0", "None": null,
		"List": ["1", "-2"], "ByKey": {"9007199254740993": "3"}, "WithOldOption": "4"}`, string(text))
	var fromJSON, fromXML message
	require.NoError(t, json.Unmarshal(text, &fromJSON))
	require.Equal(t, sent, fromJSON)

	sent.ByKey = nil
	text, err = xml.Marshal(sent)
	require.NoError(t, err)
	require.NoError(t, xml.Unmarshal(text, &fromXML))
	require.Equal(t, sent, fromXML)
}

func TestIDReadsNumbersAndRefusesTheRest(t *testing.T) {
	t.Parallel()
	const before = idgen.ID(42)
	for text, want := range map[string]idgen.ID{`9007199254740993`: 1<<53 + 1, `-5`: -5, `"\u0031"`: 1, `"010"`: 10, `null`: before} {
		id := before
		require.NoError(t, json.Unmarshal([]byte(text), &id), text)
		require.Equal(t, want, id, text)
	}
	for _, text := range []string{
		`9223372036854775808`, `"9223372036854775808"`, `"-9223372036854775809"`, `1.5`, `1e3`, `""`, `" 1"`, `"0x10"`, `"1_0"`,
		`"null"`, `true`, `[1]`, `{}`, `"` + strings.Repeat("9", 10_000) + `"`,
	} {
		id := before
		err := json.Unmarshal([]byte(text), &id)
		require.ErrorContains(t, err, "is not a whole decimal number that fits an int64", text)
		require.Less(t, len(err.Error()), 150)
		require.Equal(t, before, id)
	}
}

type Cart struct {
	gorm.Model
	ID     idgen.ID `idgen:"segment,prefix=cart,start=9007199254740993"`
	Code   string   `gorm:"size:20;uniqueIndex"`
	Lines  []CartLine
	Coupon *idgen.ID
}

type CartLine struct {
	ID     idgen.ID `idgen:"segment,prefix=line,start=9007199254740993"`
	CartID idgen.ID
}

func TestIDInEveryCreateAndBesideGormModel(t *testing.T) {
	t.Parallel()
	for _, kind := range testenv.All {
		t.Run(string(kind), func(t *testing.T) {
			db := testenv.NewDatabase(t, kind).Open(t)
			require.NoError(t, db.Use(newPlugin(t, idgen.Config{}, segment.New(db))))
			require.NoError(t, db.AutoMigrate(&Cart{}, &CartLine{}))
			for _, model := range []any{&Cart{}, &CartLine{}} {
				columns, err := db.Migrator().ColumnTypes(model)
				require.NoError(t, err)
				for _, c := range columns {
					if name := c.Name(); strings.HasSuffix(name, "id") || name == "coupon" {
						require.Contains(t, []string{"bigint", "int8", "integer"}, strings.ToLower(c.DatabaseTypeName()), name)
					}
				}
			}

			one, saved, found, filled := Cart{Code: "one", Lines: make([]CartLine, 2)}, Cart{Code: "saved"}, Cart{}, Cart{Code: "filled"}
			many, batched := []Cart{{Code: "a"}, {Code: "b"}}, []*Cart{{Code: "c"}, {Code: "d"}, {Code: "e"}}
			upserted, mapped := []Cart{{Code: "one"}, {Code: "new"}}, map[string]any{"Code": "mapped"}
			upsert := clause.OnConflict{Columns: []clause.Column{{Name: "code"}}, DoUpdates: clause.AssignmentColumns([]string{"updated_at"})}
			require.NoError(t, db.Create(&one).Error)
			require.NoError(t, db.Save(&saved).Error)
			require.NoError(t, db.FirstOrCreate(&found, Cart{Code: "found"}).Error)
			require.NoError(t, idgen.Fill(db, &filled))
			require.NoError(t, db.Create(&filled).Error)
			require.NoError(t, db.Create(&many).Error)
			require.NoError(t, db.CreateInBatches(batched, 2).Error)
			require.NoError(t, db.Clauses(upsert).Create(&upserted).Error)
			require.NoError(t, db.Model(&Cart{}).Create(mapped).Error)
			require.NoError(t, db.Model(&saved).Update("Coupon", one.ID).Error)

			for _, cart := range []Cart{one, saved, found, filled, many[0], many[1], *batched[0], *batched[2], upserted[0], upserted[1]} {
				var stored Cart
				require.Greater(t, cart.ID, idgen.ID(1<<53), cart.Code)
				require.NoError(t, db.First(&stored, cart.ID).Error)
				require.Equal(t, cart.Code, stored.Code)
			}
			var loaded []Cart
			require.NoError(t, db.Preload("Lines").Order("id").Find(&loaded, []idgen.ID{one.ID, saved.ID}).Error)
			require.ElementsMatch(t, one.Lines, loaded[0].Lines)
			require.Equal(t, one.ID, one.Lines[1].CartID)
			require.Nil(t, loaded[0].Coupon)
			require.Equal(t, &one.ID, loaded[1].Coupon)

			text, err := json.Marshal(loaded[0])
			require.NoError(t, err)
			require.Contains(t, string(text), fmt.Sprintf(`"ID":"%d","Code":"one"`, one.ID))
			require.NotContains(t, string(text), `"ID":0`)

			var live, all []idgen.ID
			require.NoError(t, db.Delete(&saved).Error)
			require.NoError(t, db.Model(&Cart{}).Pluck("id", &live).Error)
			require.NoError(t, db.Model(&Cart{}).Unscoped().Order("id").Pluck("id", &all).Error)
			require.Len(t, live, 10)
			require.ElementsMatch(t, all, append(live, saved.ID))
			require.Greater(t, all[0], idgen.ID(1<<53))
		})
	}
}
