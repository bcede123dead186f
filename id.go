package idgen

import (
	"encoding/json"
	"fmt"
	"strconv"
)

// ID is an integer key that JSON and text carry as a decimal string, since JavaScript rounds numbers
// above 2^53. That holds in slices and map keys too. Its column is a BIGINT.
//
//	type Order struct {
//		ID     idgen.ID `idgen:"snowflake"`
//		UserID idgen.ID
//	}
//
// A model that embeds gorm.Model declares the same field, which then hides the embedded one.
type ID int64

// MarshalText implements encoding.TextMarshaler, which also makes it a string in JSON.
func (id ID) MarshalText() ([]byte, error) { return strconv.AppendInt(nil, int64(id), 10), nil }

// UnmarshalText reads a decimal number. After an error the ID is unchanged.
func (id *ID) UnmarshalText(text []byte) error {
	n, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil {
		return fmt.Errorf("idgen: the ID %.40q is not a whole decimal number that fits an int64", text)
	}
	*id = ID(n)
	return nil
}

// UnmarshalJSON reads a string or a number. As with any integer, null leaves the ID unchanged.
func (id *ID) UnmarshalJSON(data []byte) error {
	text := string(data)
	if text == "null" {
		return nil
	}
	_ = json.Unmarshal(data, &text) // which takes the quotes off a string, and leaves all else
	return id.UnmarshalText([]byte(text))
}
