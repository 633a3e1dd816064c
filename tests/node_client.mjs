// Runs the SQL on standard input, in the database that is named, and prints the last rows as JSON.
import { text } from "node:stream/consumers";
import { DuckDBInstance } from "@duckdb/node-api";

const instance = await DuckDBInstance.create(process.argv[2]);
const connection = await instance.connect();
const result = await connection.runAndReadAll(await text(process.stdin));
const plain = (_, value) => (typeof value === "bigint" ? Number(value) : value);
console.log(JSON.stringify(result.getRowObjectsJS(), plain));
connection.closeSync();
instance.closeSync();
