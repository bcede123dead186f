// Package scenarios has only tests. They check through the public API that each kind of counter
// continues above the rows that its tables already hold, on each database.
package scenarios
