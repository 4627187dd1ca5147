-- Run once, as a superuser, before the first `leafscar migrate`. It reads three passwords from the
-- environment: OWNER_PASSWORD, SERVICE_PASSWORD and ERASER_PASSWORD.
\set ON_ERROR_STOP on
\getenv owner_password OWNER_PASSWORD
\getenv service_password SERVICE_PASSWORD
\getenv eraser_password ERASER_PASSWORD

-- The migration gives these their rights.
CREATE ROLE leafscar_serve NOLOGIN;
CREATE ROLE leafscar_erase NOLOGIN IN ROLE leafscar_serve;
CREATE ROLE leafscar_audit NOLOGIN;

CREATE ROLE leafscar_owner LOGIN PASSWORD :'owner_password';
CREATE ROLE leafscar_service LOGIN PASSWORD :'service_password' IN ROLE leafscar_serve;
CREATE ROLE leafscar_eraser LOGIN PASSWORD :'eraser_password' IN ROLE leafscar_erase;

CREATE DATABASE leafscar OWNER leafscar_owner ENCODING 'UTF8' TEMPLATE template0;
\connect leafscar
CREATE EXTENSION vector;
CREATE EXTENSION pg_trgm;
