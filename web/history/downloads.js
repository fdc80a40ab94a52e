// Makes the links that download spreadsheets.

const TIME_ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;
// Where the decimal sign is a comma, Excel puts a file with commas into one column.
const SEPARATOR = (0.5).toLocaleString().includes(",") ? "semicolon" : "comma";

/** Returns the address of a route's CSV, in this browser's time zone and form of numbers. */
export const csvLink = (path, parameters) => `v1/${path}?${new URLSearchParams({ ...parameters, format: "csv", timezone: TIME_ZONE, separator: SEPARATOR })}`;
